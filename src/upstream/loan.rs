//! A borrowed link that may be left in the middle of a request or a transaction.

use std::ops::Deref;
use std::rc::Rc;

use super::{Lanes, Link};

/// Dropping it before it is given back closes the link, so that Redis discards what it has got.
pub struct Loan {
    /// Never handed out: a link closes only with its last handle, and its next borrower must be able to close it.
    link: Rc<Link>,
    lender: Option<Rc<Lanes>>,
}

impl Loan {
    pub fn from(lanes: &Rc<Lanes>) -> Self {
        Self { link: lanes.borrow(), lender: Some(lanes.clone()) }
    }

    /// The link must have no state, and await no reply.
    pub fn give_back(mut self) {
        self.lender.take().inspect(|lanes| lanes.give_back(self.link.clone()));
    }
}

impl Deref for Loan {
    type Target = Link;

    fn deref(&self) -> &Link {
        &self.link
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if self.lender.is_some() {
            self.link.abort();
        }
    }
}
