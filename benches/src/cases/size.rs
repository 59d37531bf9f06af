//! A size as a spreadsheet's cell shows it.

use tilefeed::MAX_EXTENT;

/// Marks that group thousands and can be nothing else.
const SPACERS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\'', '’', '_'];
/// Marks that group thousands in one country and start the decimals in another.
const POINTS: [char; 2] = [',', '.'];

/// Reads `4096`, `4,096`, `4 096` or `4096.00`, or says what is wrong with the cell.
pub(super) fn parse(cell: &str) -> Result<usize, String> {
    let is_zeros = |digits: &str| !digits.is_empty() && digits.bytes().all(|digit| digit == b'0');
    let whole = match cell.rsplit_once(POINTS) {
        Some((units, "000")) if units.len() <= 3 && units.parse::<u16>().is_ok() => {
            return Err(format!(
                "could be {units} or {units}000; write it without a separator"
            ));
        }
        Some((whole, decimals)) if is_zeros(decimals) && ungrouped(cell).is_none() => whole,
        _ => cell,
    };
    let digits = ungrouped(whole).ok_or("is not a whole number in digits, such as 4096")?;
    let size = digits
        .parse()
        .ok()
        .filter(|size| (1..=MAX_EXTENT).contains(size));
    size.ok_or_else(|| format!("is not between 1 and {MAX_EXTENT}"))
}

/// The digits of a whole number, which one kind of mark may set off in threes.
fn ungrouped(text: &str) -> Option<String> {
    let digits = match text
        .chars()
        .find(|mark| SPACERS.contains(mark) || POINTS.contains(mark))
    {
        None => text.into(),
        Some(mark) => {
            let (first, rest) = text.split_once(mark)?;
            let leads = (1..=3).contains(&first.len()) && !first.starts_with('0');
            let in_threes = leads && rest.split(mark).all(|group| group.len() == 3);
            in_threes.then(|| text.replace(mark, ""))?
        }
    };
    (!digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit())).then_some(digits)
}
