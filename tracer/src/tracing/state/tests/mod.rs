//! The races between a process's life, its events, the workers and changes of plan. None needs root.

mod budget;
mod cases;
mod random;
mod readings;
mod world;
