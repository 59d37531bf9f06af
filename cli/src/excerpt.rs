//! Messages of a size that can be read, whatever input they quote.

/// The most bytes of one line that are shown.
const WIDTH: usize = 600;
/// The most lines that are shown.
const HEIGHT: usize = 40;

/// `message` without the middle of any line that is too long, or of all its lines if they are too
/// many. The start says what is wrong, and the end what to do.
pub fn excerpt(message: &str) -> String {
    let mut lines: Vec<_> = message.split('\n').collect();
    if lines.len() > HEIGHT {
        lines.splice(HEIGHT / 2..lines.len() - HEIGHT / 4, ["[...]"]);
    }
    let shortened = lines.into_iter().map(|line| match line.len() {
        0..=WIDTH => line.into(),
        length => {
            let [end, start] =
                [WIDTH / 3, length - WIDTH / 3].map(|at| line.floor_char_boundary(at));
            format!("{} [...] {}", &line[..end], &line[start..])
        }
    });
    Vec::from_iter(shortened).join("\n")
}
