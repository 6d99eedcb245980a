//! Shares data by channels, locks and counted pointers. An argument adds a race.
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::sync::{mpsc, Arc, Condvar, Mutex, RwLock};
use std::{env, ptr::addr_of, ptr::addr_of_mut, thread};

static mut CARELESS: usize = 0;

fn main() {
    let shared = Arc::new((Mutex::new(Vec::new()), Condvar::new(), RwLock::new(0), AtomicU8::new(0)));
    let (sender, receiver) = mpsc::sync_channel(2);
    let rounds = 10 * (env::args().count() - 1);
    let start = |id| {
        let (shared, sender) = (shared.clone(), sender.clone());
        thread::spawn(move || {
            // No lock may come between the start and the race.
            shared.3.fetch_add(1, SeqCst);
            while shared.3.load(SeqCst) < 3 {
                thread::yield_now();
            }
            for _ in 0..rounds {
                unsafe { addr_of_mut!(CARELESS).write_volatile(addr_of!(CARELESS).read_volatile() + 1) };
            }
            for round in 0..5 {
                sender.send(format!("worker {id} {round}")).unwrap();
                *shared.2.write().unwrap() += 1;
            }
            shared.0.lock().unwrap().push(vec![id; 10]);
            shared.1.notify_all();
        })
    };
    let threads: Vec<_> = (0..3).map(start).collect();
    assert_eq!(receiver.iter().take(15).map(|text| text.len()).sum::<usize>(), 150);
    drop(shared.1.wait_while(shared.0.lock().unwrap(), |done| done.len() < 3));
    assert_eq!(*shared.2.read().unwrap(), 15);
    drop(shared);
    threads.into_iter().for_each(|each| each.join().unwrap());
}
