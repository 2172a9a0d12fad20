//! Where credentials go, which hosts a tool reaches, and rules that look inside a request, through the whole stack.

mod certificates;
mod hosts;
mod lab;
mod places;
mod rules;
mod s3;
mod tokens;
