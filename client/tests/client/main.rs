mod tokens;
mod vectors;
