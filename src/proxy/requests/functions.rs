//! Clients' functions. A library is loaded behind a prelude that gives each function a twin, and FCALL calls the twin.

use bytes::Bytes;

use super::scripts::counts_keys;
use super::{Requests, Taken};
use crate::plan::Plan;
use crate::proxy::expect::Reading;
use crate::resp::frame;
use crate::store::wrap::TWIN;
use crate::upstream::Lane;

/// Called at the end of a library, it makes the load fail, and so a rehearsal.
const UNDEFINED: &str = "morsel_rehearsal";

impl Requests<'_> {
    pub(super) async fn fcall(&mut self, request: Taken) {
        let (name, twin) = (request.args[1].clone(), Bytes::from([TWIN, &request.args[1]].concat()));
        let reading = Reading::FunctionCall(Box::new((name, self.tag_of(&request))));
        if !counts_keys(&request) {
            return self.send_changed(&[&[request.args[0].clone(), twin], &request.args[2..]].concat(), reading).await;
        }
        let may_flush = self.make_way(&request, None).await;
        self.send_with_context(&request, request.command.name, twin, reading);
        self.follow_script(may_flush).await;
    }

    pub(super) async fn function(&mut self, request: Taken) {
        match &request.args[1].to_ascii_lowercase()[..] {
            b"load" if request.args.len() > 2 => self.load_library(request).await,
            b"list" | b"restore" => self.send_changed(&request.args, Reading::Functions).await,
            b"stats" => self.pass_while_busy(request, Reading::Functions).await,
            b"kill" => self.pass_while_busy(request, Reading::Plain).await,
            _ => self.pass(request, Plan::Forward).await,
        }
    }

    async fn load_library(&mut self, mut request: Taken) {
        let last = request.args.len() - 1;
        let Some(wrapped) = self.store.wrap_library(&request.args[last]) else {
            return self.pass(request, Plan::Forward).await;
        };
        if self.transaction.is_none()
            && let Some(error) = self.rehearse(request.args.clone()).await
        {
            return self.answer(error);
        }
        request.args[last] = wrapped;
        self.has_written = true;
        self.send_changed(&request.args, Reading::Functions).await;
    }

    /// The error that Redis has for the library as it was written. The prelude would change its words, or miss it.
    async fn rehearse(&mut self, mut args: Vec<Bytes>) -> Option<Bytes> {
        self.settle().await;
        let source = args.pop()?;
        let (head, body) = source.split_at(memchr::memchr(b'\n', &source)? + 1);
        args.push([head, b"(function(...) ", body, b"\nend)();", UNDEFINED.as_bytes(), b"()"].concat().into());
        let reply = self.session.lanes().shared(Lane::Bulk).request(1, |wire| wire.shared_command(&args)).next().await;
        let is_own_doing = frame::contains(&reply, UNDEFINED.as_bytes()) || frame::contains(&reply, b"Error compiling");
        (frame::is_error(&reply) && !is_own_doing).then_some(reply)
    }
}
