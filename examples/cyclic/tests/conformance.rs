use cyclic as _;

#[test]
fn conforms() {
    tilefeed_conformance::assert_conforms("cyclic");
}
