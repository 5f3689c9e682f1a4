//! What a thread's last time-out waited for.
//!
//! `Error::TimedOut` has no fields, and programs compare it whole. So the details stay with the thread, for its message.

use std::cell::RefCell;
use std::fmt::{self, Write};

/// It needs no destructor, and so lasts through the thread's exit handlers.
struct Note {
    text: [u8; 400],
    len: usize,
}

thread_local!(static LAST: RefCell<Note> = const { RefCell::new(Note { text: [0; 400], len: 0 }) });

impl Write for Note {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for letter in text.chars() {
            let room = self.text.get_mut(self.len..self.len + letter.len_utf8()).ok_or(fmt::Error)?;
            self.len += letter.encode_utf8(room).len();
        }
        Ok(())
    }
}

/// `wait` names the call, and whom it waited for. A very long one is cut short.
#[cold]
pub fn note(wait: impl fmt::Display) {
    LAST.with_borrow_mut(|last| {
        last.len = 0;
        _ = write!(last, "{wait}");
    });
}

/// The end of the message of `Error::TimedOut`.
pub fn details() -> String {
    LAST.with_borrow(|last| match String::from_utf8_lossy(&last.text[..last.len]) {
        wait if wait.is_empty() => String::new(),
        wait => format!("; in this thread's last time-out, {wait}"),
    })
}
