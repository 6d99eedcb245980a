// A panic that runs destructors, and is caught and resumed between recursive frames.
use std::panic::{catch_unwind, resume_unwind};

struct Guard;

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        clean_up();
        std::hint::black_box(());
    }
}

#[inline(never)]
#[no_mangle]
fn clean_up() {
    std::hint::black_box(1);
}

#[inline(never)]
#[no_mangle]
fn caught() {
    std::hint::black_box(2);
}

#[inline(never)]
#[no_mangle]
fn dive(depth: u32) {
    let _guard = Guard;
    if depth == 4 {
        panic!("at the bottom");
    } else if depth == 3 {
        dive(depth + 1);
    } else if let Err(reason) = catch_unwind(|| dive(depth + 1)) {
        caught();
        if depth == 2 {
            resume_unwind(reason);
        }
    }
}

fn main() {
    dive(std::hint::black_box(1));
}
