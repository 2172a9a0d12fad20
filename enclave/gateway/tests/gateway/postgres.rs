use strongroom_protocol::deployment::{Database, Service};

use crate::rig::Rig;

fn log_in(rig: Rig, user: &str) -> Vec<String> {
    let service = Service::Postgres(Database {
        user: "app".into(),
        database: "shop".into(),
        secret: Some("key".into()),
        ..Database::default()
    });
    let packet = format!("\0\x03\0\0user\0{user}\0database\0shop\0\0");
    let length = (packet.len() as u32 + 4).to_be_bytes();
    Rig { service, ..rig }.exchange(&[&length, packet.as_bytes()].concat()).1
}

#[test]
fn a_login_is_permitted_and_recorded_before_the_server_is_dialled() {
    assert_eq!(log_in(Rig::default(), "app")[..2], ["recorded write CONNECT /shop", "dialled"]);
    assert_eq!(log_in(Rig::default(), "admin"), ["denied user"]);
    assert_eq!(log_in(Rig { broker_logs: false, ..Rig::default() }, "app"), ["denied record"]);
    assert_eq!(log_in(Rig { serves_a_call: false, ..Rig::default() }, "app"), ["denied no_call"]);
}
