//! What a sample can be.

use super::settings::Shape;
use crate::store::Stored;

/// What a channel can carry: a [`Stored`] type, or a slice of one. Bytes are `[u8]`.
#[allow(private_bounds, reason = "it is sealed")]
pub trait Payload: Cast + Send + Sync + 'static {}

impl<T: Stored> Payload for T {}
impl<T: Stored> Payload for [T] {}

/// The bytes that these are given fit the shape, and are aligned for it.
pub(super) trait Cast {
    fn shape() -> Shape;
    fn of_bytes(bytes: &[u8]) -> &Self;
    fn of_bytes_mut(bytes: &mut [u8]) -> &mut Self;
    fn bytes(&self) -> &[u8];
}

impl<T: Stored> Cast for T {
    fn shape() -> Shape {
        Shape { name: T::NAME.as_bytes().into(), size: size_of::<T>(), align: align_of::<T>(), is_slice: false }
    }

    #[inline(always)]
    fn of_bytes(bytes: &[u8]) -> &Self {
        bytemuck::from_bytes(bytes)
    }

    #[inline(always)]
    fn of_bytes_mut(bytes: &mut [u8]) -> &mut Self {
        bytemuck::from_bytes_mut(bytes)
    }

    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }
}

impl<T: Stored> Cast for [T] {
    fn shape() -> Shape {
        Shape { is_slice: true, ..T::shape() }
    }

    #[inline(always)]
    fn of_bytes(bytes: &[u8]) -> &Self {
        bytemuck::cast_slice(bytes)
    }

    #[inline(always)]
    fn of_bytes_mut(bytes: &mut [u8]) -> &mut Self {
        bytemuck::cast_slice_mut(bytes)
    }

    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }
}
