//! What is too large is refused from its shape alone, with the limit.

use crate::support::Folder;

#[test]
fn each_limit_is_stated() {
    let folder = Folder::new();
    for (line, words) in [
        (
            "1000000x1000000x16 --device sim",
            ["1.82 TiB", "limit for one buffer is 16.00 GiB"],
        ),
        (
            "8192x8192x8192 --device sim",
            ["5.50e11 multiply-adds", "simulator's limit"],
        ),
        (
            "4096x4096x4096 --dtype f32 --device sim",
            ["unit engine", "simulator's limit"],
        ),
        // Each of these tiny products takes a whole tile's work.
        (
            "100000000x1x1x1 --device sim",
            ["multiply-adds", "simulator's limit"],
        ),
        ("3000000000x1x1 --device sim", ["not a shape", "2147482624"]),
        (
            "2000000000x2000000000x2000000000x8",
            ["the limit is", "span"],
        ),
    ] {
        folder
            .tilefeed(&format!("run -o c.npy --shape {line}"))
            .refused(&words);
    }
    assert_eq!(folder.names(), [""; 0]);
}
