//! Errors of scripts that have met a compressed or spread value.

use bytes::Bytes;

use super::Replies;
use crate::format::Tag;
use crate::plan::Need;
use crate::store::Sealed;

impl Replies<'_> {
    /// The error for the client, unless the command will be sent again. A client's script that has begun cannot be,
    /// so the value is unsealed for the client's own next attempt. `tag` is that of the script's slot.
    pub(super) async fn unless_sealed(&self, error: Bytes, tag: Tag, is_handler: bool) -> Option<Bytes> {
        let (session, Some(sealed)) = (self.session, Sealed::in_error(&error)) else { return Some(error) };
        if self.awaits_unsealing && (is_handler || sealed.is_ahead) {
            session.met_sealed.set(Some(sealed.id));
            return None;
        }
        Some(session.proxy.store.unseal_named(&session.lanes(), tag, sealed.id, Need::All).await.err().unwrap_or(error))
    }
}
