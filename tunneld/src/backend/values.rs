//! Passing the frames of the `values` extension on to the spawner, which judges them.

use broker_disk::{Values, ValuesTooLarge};
use broker_ipc::Request;
use broker_schema::{Control, KnownServers, ServerId, ValuesEdit, ValuesOutcome};
use broker_text::head;

use crate::pump::Pump;

pub fn keep_only(pump: &Pump, known: KnownServers) {
    if pump.uplink.extensions.get().values {
        let known = known.into_iter().map(|(name, id)| (name.into(), id));
        pump.spawner.ask(&Request::KeepValues(known.collect()));
    }
}

pub fn edit(pump: &Pump, request: u64, server: ServerId, edit: ValuesEdit) {
    if !pump.uplink.extensions.get().values {
        return;
    }
    let (args, env) = edit
        .set
        .into_iter()
        .partition(|(name, _)| ValuesEdit::is_placeholder(name));
    let edit = Request::EditValues {
        request,
        server: server.to_string(),
        set: Values { env, args },
        unset: edit.unset,
    };
    if broker_ipc::encode(&edit, 0).is_ok() {
        return pump.spawner.ask(&edit);
    }
    pump.uplink.post(&Control::ValuesResult {
        request,
        server_id: head(&server, 256).into(),
        outcome: ValuesOutcome {
            refusal: Some(ValuesTooLarge::ForServer.to_string()),
            ..ValuesOutcome::default()
        },
    });
}
