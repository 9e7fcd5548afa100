//! One GPU's direct access to the memory of another, left afterwards as it was found.

use std::ffi::c_int;

use crate::driver::call;
use crate::{Context, Device, Error, Result};

const ALREADY_ENABLED: c_int = 704;

/// Lets one device's primary context use another's memory until it is dropped.
#[derive(Debug)]
pub struct PeerAccess {
    user: Context,
    owner: Context,
    was_enabled: bool,
}

impl PeerAccess {
    /// `None` if the hardware has no direct path from `user` to `owner`.
    pub fn enable(user: Device, owner: Device) -> Result<Option<Self>> {
        let (mut possible, from, to) = (0, user.handle()?, owner.handle()?);
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(cuDeviceCanAccessPeer(&mut possible, from, to)) }?;
        if possible == 0 {
            return Ok(None);
        }
        let (user, owner) = (user.primary_context()?, owner.primary_context()?);
        let _current = user.enter()?;
        // SAFETY: the handle came from the driver.
        let was_enabled = match unsafe { call!(cuCtxEnablePeerAccess(owner.handle, 0)) } {
            Err(Error::Driver { code, .. }) if code == ALREADY_ENABLED => true,
            outcome => outcome.map(|()| false)?,
        };
        Ok(Some(Self {
            user,
            owner,
            was_enabled,
        }))
    }
}

impl Drop for PeerAccess {
    fn drop(&mut self) {
        if let (false, Ok(_current)) = (self.was_enabled, self.user.enter()) {
            // SAFETY: the handle came from the driver.
            let _ = unsafe { call!(cuCtxDisablePeerAccess(self.owner.handle)) };
        }
    }
}
