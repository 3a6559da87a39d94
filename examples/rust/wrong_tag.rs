//! Rank 1 hands its result to rank 0 under another tag than rank 0 waits for.
//! The others are done, and wait in a barrier. Run it on 3 ranks or more.

use mpi::traits::*;

const RESULT: i32 = 7;
const RETRY: i32 = 8;

fn collect_result(world: &impl Communicator) -> f64 {
    let worker = world.process_at_rank(1);
    let (result, _) = worker.receive_with_tag::<f64>(RESULT); // hangs here
    result
}

fn main() {
    let universe = mpi::initialize().expect("MPI starts once");
    let world = universe.world();
    match world.rank() {
        0 => println!("result: {}", collect_result(&world)),
        1 => world.process_at_rank(0).send_with_tag(&0.5f64, RETRY),
        _ => {}
    }
    world.barrier();
}
