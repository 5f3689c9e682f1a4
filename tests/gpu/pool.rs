//! Leases.

use pshm::gpu::RequestState;

use crate::common::{hear, say};
use crate::{Site, gpus, open, program};

#[test]
fn a_lease_takes_the_first_least_used_gpu_from_the_preferred_one() {
    for (counts, preferred, expected) in [([3, 1, 2], 0, 1), ([1, 1, 1], 2, 2), ([0, 0, 1], 2, 0)] {
        let site = Site::new(gpus(3, 1));
        let mut leases = Vec::from_iter((0..9).map(|number| (number / 3, site.partition.lease(0).unwrap())));
        leases.retain(|(round, lease)| *round < counts[lease.gpu()]);
        assert_eq!(site.partition.requests().unwrap().len(), counts.iter().sum::<usize>());
        assert_eq!(site.partition.lease(preferred).unwrap().gpu(), expected, "{counts:?}");
    }
}

#[test]
fn a_dead_processs_leases_come_back() {
    let program = program(|| {
        let (_store, partition) = open();
        let leases = [0; 3].map(|preferred| partition.lease(preferred).unwrap());
        say(format_args!("{:?}", leases.each_ref().map(|lease| lease.gpu())));
        hear();
    });
    let site = Site::new(gpus(2, 1));
    let mut holder = site.launch(&program, 0).spawn();
    holder.expect_line("[0, 1, 0]");
    assert_eq!(site.partition.lease(0).unwrap().gpu(), 1);
    let requests = site.partition.requests().unwrap();
    assert!(requests.iter().all(|request| request.pid == holder.pid().as_raw() as u32));
    assert_eq!(
        requests.iter().filter(|request| matches!(request.state, RequestState::Leasing { gpu: 0, .. })).count(),
        2
    );

    holder.kill();
    crate::await_that("the leases come back", || site.partition.lease(0).unwrap().gpu() == 0);
    assert!(site.partition.requests().unwrap().is_empty());
}
