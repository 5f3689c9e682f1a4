//! A camera publishes frames to a viewer that keeps up, and to a recorder that does not. Neither can slow it down.
//!
//! `cargo run --example camera` starts all three. To start one: `camera NAME camera|viewer|recorder`.

use std::error::Error;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use pshm::Channel;

const FRAMES: u64 = 100;
const PIXELS: usize = 640 * 480;
const FRAME_TIME: Duration = Duration::from_millis(3);

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [name, role] = &arguments[..] else { return start_all() };
    // Any of them may come first, so all give the settings.
    let topic = Channel::named(name).drop_oldest(true).capacity(4);
    match role.as_str() {
        "camera" => film(&topic),
        "viewer" => watch(&topic, role, Duration::ZERO),
        "recorder" => watch(&topic, role, 20 * FRAME_TIME),
        _ => Err("the roles are camera, viewer and recorder".into()),
    }
}

fn film(topic: &Channel) -> Result<(), Box<dyn Error>> {
    let camera = topic.publisher::<[u32]>()?;
    camera.wait_for_receivers(2).wait()?;
    for number in 0..FRAMES {
        let mut frame = camera.loan_slice(PIXELS).wait()?;
        frame.fill(number as u32);
        camera.publish(frame)?;
        sleep(FRAME_TIME);
    }
    Ok(())
}

fn watch(topic: &Channel, role: &str, work: Duration) -> Result<(), Box<dyn Error>> {
    let (frames, mut seen, mut next) = (topic.subscriber::<[u32]>()?, 0, 0);
    while next < FRAMES {
        // These are the bytes that the camera wrote. They stay as they are until `frame` is dropped.
        let frame = frames.recv().wait_by(Duration::from_secs(60))?;
        next += frame.lost_before();
        sleep(work);
        assert!(frame.len() == PIXELS && frame.iter().all(|&pixel| u64::from(pixel) == next));
        (seen, next) = (seen + 1, next + 1);
    }
    println!("the {role} saw {seen} frames and lost {}", frames.lost()?);
    Ok(())
}

fn start_all() -> Result<(), Box<dyn Error>> {
    let (program, name) = (std::env::current_exe()?, format!("camera-{}", std::process::id()));
    let children = ["viewer", "camera", "recorder"].map(|role| Command::new(&program).args([&name, role]).spawn());
    children
        .into_iter()
        .try_for_each(|child| if child?.wait()?.success() { Ok(()) } else { Err("a role failed".into()) })
}
