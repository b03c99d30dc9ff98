//! Where each frame from a device goes.

use broker_mcp::ByteString;
use broker_schema::{Control, FailureKind, Frame, cut_mcp_frame};

use super::hosted::HostedServer;
use super::link::DeviceLink;
use super::pool::Pool;

impl DeviceLink {
    pub(super) fn receive(&self, text: &ByteString) {
        let deliver = |server_id: &str, process, message: &str| {
            if let Some(hosted) = self.server(server_id) {
                hosted.receive(process, text.slice_ref(message));
            }
        };
        if let Some((server_id, process, message)) = cut_mcp_frame(text) {
            return deliver(server_id, Some(process), message);
        }
        match Frame::parse(text) {
            Ok(Frame::Mcp {
                server_id,
                process,
                frame,
            }) => deliver(&server_id, process, frame),
            Ok(Frame::Control(control)) => drop(self.receive_control(control)),
            Err(error) => tracing::debug!(device = &*self.key.device, "dropped a frame: {error}"),
        }
    }

    /// `None` for a frame about a server that we don't have.
    fn receive_control(&self, control: Control) -> Option<()> {
        let pool = |name: &str| self.server(name)?.pool();
        match control {
            Control::Ping => drop(self.queue.control(&Control::Pong)),
            Control::Pong => self.pong(),
            Control::ValuesResult {
                request,
                server_id,
                outcome,
            } => {
                if outcome.is_restarting
                    && let Some(hosted) = self.server(&server_id)
                {
                    hosted.expect_restart();
                }
                self.edits.answered(request, outcome);
            }
            Control::ServerSpawnResult {
                server_id,
                ok: true,
                ..
            } => self.server(&server_id)?.started(),
            Control::ServerSpawnResult {
                server_id,
                error,
                failure_kind,
                ..
            } => {
                let hosted = self.server(&server_id)?;
                hosted.not_started(failure_kind, &error.unwrap_or_default());
            }
            Control::TunnelError(error) => self.server(error.server_id.as_ref()?)?.failed(&error),
            Control::ServerOffer {
                server_id,
                offer,
                running,
            } => pool(&server_id)?.offered(offer, &running),
            Control::InstanceStarted {
                server_id,
                request,
                process,
            } => pool(&server_id)?.started(request, process),
            Control::InstanceFailed {
                server_id,
                request,
                error,
                failure_kind,
            } => {
                let pool = pool(&server_id)?;
                if pool.is_starting(request) && self.make_room(&pool, failure_kind) {
                    pool.start_again(request);
                } else {
                    pool.not_started(request, failure_kind, &error);
                }
            }
            Control::InstanceStopping { server_id, process } => pool(&server_id)?.stopping(process),
            Control::ServerDenials {
                server_id,
                process,
                standing,
                fresh,
            } => pool(&server_id)?.denied(process, &standing, &fresh),
            _ => {}
        }
        Some(())
    }

    /// If the device is full, stops the longest idle of the instances that are in the way of one more of
    /// `pool`. Returns whether it did.
    fn make_room(&self, pool: &Pool, failure: Option<FailureKind>) -> bool {
        match failure {
            Some(FailureKind::TooManyInstances) => pool.stop_longest_idle(),
            Some(FailureKind::TooManyProcesses) => {
                let servers = self.all_servers();
                let pools = servers.iter().filter_map(HostedServer::pool);
                let idle = pools.filter_map(|pool| Some((pool.longest_idle()?, pool)));
                let longest = idle.min_by_key(|(since, _)| *since);
                longest.is_some_and(|(_, pool)| pool.stop_longest_idle())
            }
            _ => false,
        }
    }
}
