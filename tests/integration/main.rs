//! Black-box tests: the real binary before real servers, with a plain Redis as the oracle.

mod support;

mod differential;
