mod greeting {
    #[inline(never)]
    pub fn say(count: usize) {
        for n in (0..count).map(|n| n * 3) {
            println!("hello {n}");
        }
    }
}

fn main() {
    greeting::say(std::env::args().count());
}
