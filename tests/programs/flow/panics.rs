// A panic that runs destructors, and is caught and resumed between recursive frames.
use std::panic::{catch_unwind, resume_unwind};

// Debian 12's Rust has no std::hint::black_box yet.
#[inline(always)]
fn opaque(value: u32) -> u32 {
    unsafe { std::ptr::read_volatile(&value) }
}

struct Guard;

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        clean_up();
        opaque(0);
    }
}

#[inline(never)]
#[no_mangle]
fn clean_up() {
    opaque(1);
}

#[inline(never)]
#[no_mangle]
fn caught() {
    opaque(2);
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
    dive(opaque(1));
}
