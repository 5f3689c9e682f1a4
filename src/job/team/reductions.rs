//! A team's reductions.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::Team;
use super::collectives::Steps;
use crate::job::collectives::{bytes, bytes_mut};
use crate::job::operation::Operation;
use crate::team::call::Audience;
use crate::team::fold::{Fold, Signature};
use crate::team::guard::TeamGuard;
use crate::team::reduce::{LARGEST_VALUE, Operands, Reduce};
use crate::{Error, Result};

/// Finds a reduction's input, unless it is in place, and its result.
type Split<T, B> = fn(&mut B) -> (Option<&[T]>, &mut [T]);

/// Reductions, which are [collectives](Self::barrier) too.
///
/// They combine the members' values at each index, from the left in the order of ranks. So every member gets the same bits,
/// on every run. A value has at most 512 bytes. The `_into` forms leave their input as it is, and match those in place.
impl<'a> Team<'a> {
    /// Reduces every member's `data` into everyone's.
    #[inline]
    pub fn all_reduce<T: Pod>(&self, data: &mut [T], operator: impl Fold<T>) -> Result<()> {
        self.run_reduction(Audience::All, data, in_place, operator)
    }

    /// As [`all_reduce`](Self::all_reduce), from `mine` into `result`, which is as long.
    #[inline]
    pub fn all_reduce_into<T: Pod>(&self, mine: &[T], result: &mut [T], operator: impl Fold<T>) -> Result<()> {
        self.run_reduction(Audience::All, (mine, result), apart, operator)
    }

    /// Reduces every member's `data` into `root`'s. The others' stays as it is.
    pub fn reduce<T: Pod>(&self, root: usize, data: &mut [T], operator: impl Fold<T>) -> Result<()> {
        self.run_reduction(Audience::Root(root), data, in_place, operator)
    }

    /// As [`reduce`](Self::reduce), from `mine` into the root's `result`, which is as long.
    pub fn reduce_into<T: Pod>(&self, root: usize, mine: &[T], result: &mut [T], operator: impl Fold<T>) -> Result<()> {
        self.run_reduction(Audience::Root(root), (mine, result), apart, operator)
    }

    /// `data` has one equal part for each member. Reduces everyone's part `i` into member `i`'s. Its others stay as they are.
    pub fn reduce_scatter<T: Pod>(&self, data: &mut [T], operator: impl Fold<T>) -> Result<()> {
        self.run_reduction(Audience::Scattered, data, in_place, operator)
    }

    /// As [`reduce_scatter`](Self::reduce_scatter), from `all` into `result`, which is as long as one part.
    pub fn reduce_scatter_into<T: Pod>(&self, all: &[T], result: &mut [T], operator: impl Fold<T>) -> Result<()> {
        self.run_reduction(Audience::Scattered, (all, result), apart, operator)
    }

    /// Starts [`all_reduce`](Self::all_reduce).
    pub fn start_all_reduce<T: Pod, B>(&self, data: B, operator: impl Fold<T> + Send + 'static) -> Operation<'a, B>
    where
        B: AsMut<[T]> + Send + 'static,
    {
        self.start_reduction(Audience::All, data, in_place, operator)
    }

    /// Starts [`all_reduce_into`](Self::all_reduce_into).
    pub fn start_all_reduce_into<T: Pod, I, O>(
        &self,
        mine: I,
        result: O,
        operator: impl Fold<T> + Send + 'static,
    ) -> Operation<'a, (I, O)>
    where
        I: AsRef<[T]> + Send + 'static,
        O: AsMut<[T]> + Send + 'static,
    {
        self.start_reduction(Audience::All, (mine, result), apart, operator)
    }

    /// Starts [`reduce`](Self::reduce).
    pub fn start_reduce<T: Pod, B>(
        &self,
        root: usize,
        data: B,
        operator: impl Fold<T> + Send + 'static,
    ) -> Operation<'a, B>
    where
        B: AsMut<[T]> + Send + 'static,
    {
        self.start_reduction(Audience::Root(root), data, in_place, operator)
    }

    /// Starts [`reduce_into`](Self::reduce_into).
    pub fn start_reduce_into<T: Pod, I, O>(
        &self,
        root: usize,
        mine: I,
        result: O,
        operator: impl Fold<T> + Send + 'static,
    ) -> Operation<'a, (I, O)>
    where
        I: AsRef<[T]> + Send + 'static,
        O: AsMut<[T]> + Send + 'static,
    {
        self.start_reduction(Audience::Root(root), (mine, result), apart, operator)
    }

    /// Starts [`reduce_scatter`](Self::reduce_scatter).
    pub fn start_reduce_scatter<T: Pod, B>(&self, data: B, operator: impl Fold<T> + Send + 'static) -> Operation<'a, B>
    where
        B: AsMut<[T]> + Send + 'static,
    {
        self.start_reduction(Audience::Scattered, data, in_place, operator)
    }

    /// Starts [`reduce_scatter_into`](Self::reduce_scatter_into).
    pub fn start_reduce_scatter_into<T: Pod, I, O>(
        &self,
        all: I,
        result: O,
        operator: impl Fold<T> + Send + 'static,
    ) -> Operation<'a, (I, O)>
    where
        I: AsRef<[T]> + Send + 'static,
        O: AsMut<[T]> + Send + 'static,
    {
        self.start_reduction(Audience::Scattered, (all, result), apart, operator)
    }

    /// For the C library, whose values have a `size` that is known only at run time. The buffers hold whole values, and
    /// in a reduce-scatter as many for each rank. An input of `None` is in place.
    #[doc(hidden)]
    pub fn reduce_bytes<I: AsRef<[u8]>, O: AsMut<[u8]>>(
        &self,
        (root, is_scattered): (Option<usize>, bool),
        mut buffers: (Option<I>, O),
        size: usize,
        operator: impl Fold<u8>,
    ) -> Result<()> {
        let audience = audience(root, is_scattered);
        self.run(self.plan_reduction(audience, &mut buffers, either, size, operator), buffers)
    }

    /// Starts [`reduce_bytes`](Self::reduce_bytes).
    #[doc(hidden)]
    pub fn start_reduce_bytes<I: AsRef<[u8]> + Send + 'static, O: AsMut<[u8]> + Send + 'static>(
        &self,
        (root, is_scattered): (Option<usize>, bool),
        mut buffers: (Option<I>, O),
        size: usize,
        operator: impl Fold<u8> + Send + 'static,
    ) -> Operation<'a, (Option<I>, O)> {
        let audience = audience(root, is_scattered);
        self.start(self.plan_reduction(audience, &mut buffers, either, size, operator), buffers)
    }

    #[inline(always)]
    fn run_reduction<T: Pod, B>(
        &self,
        audience: Audience,
        mut buffers: B,
        split: Split<T, B>,
        operator: impl Fold<T>,
    ) -> Result<()> {
        self.run(self.plan_reduction(audience, &mut buffers, split, size_of::<T>(), operator), buffers)
    }

    fn start_reduction<T: Pod, B: Send + 'static>(
        &self,
        audience: Audience,
        mut buffers: B,
        split: Split<T, B>,
        operator: impl Fold<T> + Send + 'static,
    ) -> Operation<'a, B> {
        self.start(self.plan_reduction(audience, &mut buffers, split, size_of::<T>(), operator), buffers)
    }

    #[inline(always)]
    fn plan_reduction<T: Pod, B, F: Fold<T>>(
        &self,
        audience: Audience,
        buffers: &mut B,
        split: Split<T, B>,
        size: usize,
        operator: F,
    ) -> Result<impl Steps<B> + use<T, B, F>> {
        Error::at_most("the size of a reduction's value", size, LARGEST_VALUE)?;
        if operator.built_in().is_some_and(|(operator, code)| !operator.applies_to(code)) {
            return Err(Error::Misuse("the bitwise operators are for integers; cast the values to those"));
        }
        let (input, result) = split(buffers);
        let (count, len) = (input.unwrap_or(result).len(), size_of_val(input.unwrap_or(result)));
        let share = match audience {
            Audience::Root(root) if self.job_rank(root)? != self.endpoint.rank() => result.len(),
            Audience::Scattered if !count.is_multiple_of(self.size()) => {
                return Err(Error::Misuse("the input of a reduce-scatter must hold one equal part for each rank"));
            }
            Audience::Scattered if input.is_some() => count / self.size(),
            _ => count,
        };
        if result.len() != share {
            return Err(Error::Misuse(
                "a reduction's result must be as long as its input; in a reduce-scatter, as one part",
            ));
        }
        let mut reduce = Reduce::new(audience, Signature::new(size, &operator), len, self.endpoint.arrivals());
        Ok(
            #[inline(always)]
            move |team: &mut TeamGuard<'_>, buffers: &mut B| {
                let (input, result) = split(buffers);
                let fold = |so_far: &mut [u8], next: &[u8]| operator.fold(cast_slice_mut(so_far), cast_slice(next));
                reduce.step(team, Operands { input: input.map(bytes), result: bytes_mut(result), fold })
            },
        )
    }
}

fn audience(root: Option<usize>, is_scattered: bool) -> Audience {
    root.map_or(if is_scattered { Audience::Scattered } else { Audience::All }, Audience::Root)
}

#[inline(always)]
fn either<I: AsRef<[u8]>, O: AsMut<[u8]>>((input, result): &mut (Option<I>, O)) -> (Option<&[u8]>, &mut [u8]) {
    (input.as_ref().map(I::as_ref), result.as_mut())
}

#[inline(always)]
fn in_place<T, B: AsMut<[T]>>(data: &mut B) -> (Option<&[T]>, &mut [T]) {
    (None, data.as_mut())
}

#[inline(always)]
fn apart<T, I: AsRef<[T]>, O: AsMut<[T]>>((input, result): &mut (I, O)) -> (Option<&[T]>, &mut [T]) {
    (Some((*input).as_ref()), result.as_mut())
}
