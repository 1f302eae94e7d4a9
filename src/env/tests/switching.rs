//! A mutex that lets `shuttle` switch threads before it is locked and after it is unlocked.

use std::{
    cell::Cell,
    ops::{Deref, DerefMut},
    time::Duration,
};

thread_local! {
    /// Whether this thread of the system is running `shuttle`'s threads.
    pub static IS_CHECKING: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub struct Mutex<T>(parking_lot::Mutex<T>);

/// Its fields are dropped in order.
pub struct MutexGuard<'a, T> {
    inner: parking_lot::MutexGuard<'a, T>,
    _switch: Switch,
}

struct Switch;

impl Drop for Switch {
    fn drop(&mut self) {
        if IS_CHECKING.get() && !std::thread::panicking() {
            shuttle::thread::sleep(Duration::ZERO);
        }
    }
}

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(value.into())
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }

    /// A deadlock shows as a run that exceeds `shuttle`'s limit of steps.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        drop(Switch);
        while IS_CHECKING.get() && self.0.is_locked() {
            shuttle::thread::yield_now();
        }
        MutexGuard { inner: self.0.lock(), _switch: Switch }
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.inner
    }
}
