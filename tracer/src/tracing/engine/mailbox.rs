//! How other threads reach the thread that owns a `T`.

use std::sync::{Arc, mpsc};

use crate::bpf::Inbox;

pub type Command<T> = Box<dyn FnOnce(&mut T) + Send>;

pub struct Mailbox<T> {
    sender: mpsc::Sender<Command<T>>,
    /// The owner sleeps there.
    inbox: Arc<Inbox>,
}

impl<T> Clone for Mailbox<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), inbox: self.inbox.clone() }
    }
}

impl<T> Mailbox<T> {
    pub fn new(inbox: Arc<Inbox>) -> (Self, mpsc::Receiver<Command<T>>) {
        let (sender, receiver) = mpsc::channel();
        (Self { sender, inbox }, receiver)
    }

    /// The command runs after every event so far has been applied. It is dropped if the owner has stopped.
    pub fn send(&self, command: impl FnOnce(&mut T) + Send + 'static) {
        if self.sender.send(Box::new(command)).is_ok() {
            self.inbox.wake();
        }
    }

    /// Waits for a reply, which the command may leave for later. None if there will be none.
    pub fn ask<R: Send + 'static>(
        &self,
        command: impl FnOnce(&mut T, mpsc::Sender<R>) + Send + 'static,
    ) -> Option<R> {
        let (reply, receiver) = mpsc::channel();
        self.send(move |owner| command(owner, reply));
        receiver.recv().ok()
    }

    pub fn call<R: Send + 'static>(
        &self,
        command: impl FnOnce(&mut T) -> R + Send + 'static,
    ) -> Option<R> {
        self.ask(move |owner, reply| drop(reply.send(command(owner))))
    }
}
