//! A compensation rule: the call that undoes another.
