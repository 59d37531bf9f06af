//! The syntax of inline PTX: statements, labels and scopes, with CubeCL's `$n` operands.

#[derive(Clone, Debug, PartialEq)]
pub enum Item<'a> {
    Open,
    Close,
    Label(&'a str),
    Statement(Statement<'a>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Statement<'a> {
    /// The predicate of `@p` or `@!p`.
    pub guard: Option<Operand<'a>>,
    /// The instruction with its modifiers, or a directive such as `.reg`.
    pub opcode: &'a str,
    pub operands: Vec<Operand<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand<'a> {
    /// A register, a label, a type, or the sink `_`.
    Name(&'a str),
    /// `name<count>` in a declaration.
    Names(&'a str, u64),
    /// `$n`
    Bound(usize),
    /// The bits of an integer, or of a float written `0f...` or `0d...`.
    Bits(u64),
    /// A float in decimal.
    Float(f64),
    Not(Box<Operand<'a>>),
    /// `{a, b}`, or the `a|b` of an instruction with two results.
    Vector(Vec<Operand<'a>>),
    /// `[base + offset]`, or `[map, {coordinates}]`.
    Address {
        base: Box<Operand<'a>>,
        offset: u64,
        coordinates: Option<Box<Operand<'a>>>,
    },
}

/// Parses a template. The error is the text from the first thing that makes no sense.
pub fn parse(text: &str) -> Result<Vec<Item<'_>>, &str> {
    let mut parser = Parser(text);
    let mut items = Vec::new();
    while !parser.rest().is_empty() {
        let start = parser.0;
        items.push(parser.item().ok_or(start)?);
    }
    Ok(items)
}

struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    /// What is left, from the next token on.
    fn rest(&mut self) -> &'a str {
        loop {
            self.0 = self.0.trim_start();
            let end = match self.0.get(..2) {
                Some("//") => "\n",
                Some("/*") => "*/",
                _ => return self.0,
            };
            self.0 = self.0.split_once(end).map_or("", |(_, rest)| rest);
        }
    }

    fn eat(&mut self, symbol: char) -> bool {
        let rest = self.rest().strip_prefix(symbol);
        self.0 = rest.unwrap_or(self.0);
        rest.is_some()
    }

    fn expect(&mut self, symbol: char) -> Option<()> {
        self.eat(symbol).then_some(())
    }

    fn word(&mut self) -> Option<&'a str> {
        let text = self.rest();
        let in_word = |c: char| c.is_ascii_alphanumeric() || "_.%$".contains(c);
        let mut rest = text.trim_start_matches(in_word);
        while let Some(more) = rest.strip_prefix("::") {
            rest = more.trim_start_matches(in_word);
        }
        self.0 = rest;
        Some(&text[..text.len() - rest.len()]).filter(|word| !word.is_empty())
    }

    fn item(&mut self) -> Option<Item<'a>> {
        if self.eat('{') {
            return Some(Item::Open);
        }
        if self.eat('}') {
            return Some(Item::Close);
        }
        let guard = if self.eat('@') {
            Some(self.operand()?)
        } else {
            None
        };
        let opcode = self.word()?;
        if self.eat(':') {
            return Some(Item::Label(opcode));
        }
        let mut operands = Vec::new();
        if opcode == ".reg" {
            operands.push(self.operand()?);
        }
        if !self.eat(';') {
            operands.extend(self.list(';')?);
        }
        Some(Item::Statement(Statement {
            guard,
            opcode,
            operands,
        }))
    }

    fn list(&mut self, end: char) -> Option<Vec<Operand<'a>>> {
        let mut operands = vec![self.operand()?];
        while self.eat(',') {
            operands.push(self.operand()?);
        }
        self.expect(end).map(|()| operands)
    }

    fn operand(&mut self) -> Option<Operand<'a>> {
        if self.eat('{') {
            return self.list('}').map(Operand::Vector);
        }
        if self.eat('!') {
            return Some(Operand::Not(self.operand()?.into()));
        }
        if self.eat('[') {
            let base = self.operand()?.into();
            let offset = if self.eat('+') { self.integer()? } else { 0 };
            let coordinates = if self.eat(',') {
                Some(self.operand()?.into())
            } else {
                None
            };
            self.expect(']')?;
            return Some(Operand::Address {
                base,
                offset,
                coordinates,
            });
        }
        if self.eat('-') {
            return match self.operand()? {
                Operand::Bits(bits) => Some(Operand::Bits(bits.wrapping_neg())),
                Operand::Float(value) => Some(Operand::Float(-value)),
                _ => None,
            };
        }
        let word = self.word()?;
        let operand = match word.strip_prefix('$').map(str::parse) {
            Some(Ok(index)) => Operand::Bound(index),
            _ if word.starts_with(|c: char| c.is_ascii_digit()) => number(word)?,
            _ => Operand::Name(word),
        };
        if self.eat('<') {
            let count = self.integer()?;
            return self.expect('>').map(|()| Operand::Names(word, count));
        }
        match self.eat('|') {
            true => Some(Operand::Vector(vec![operand, self.operand()?])),
            false => Some(operand),
        }
    }

    fn integer(&mut self) -> Option<u64> {
        match self.operand()? {
            Operand::Bits(bits) => Some(bits),
            _ => None,
        }
    }
}

fn number(word: &str) -> Option<Operand<'static>> {
    let word = word.trim_end_matches('U');
    let (digits, radix) = match word.get(..2) {
        Some("0x" | "0X" | "0f" | "0F" | "0d" | "0D") => (&word[2..], 16),
        Some("0b" | "0B") => (&word[2..], 2),
        _ if word.contains('.') => return word.parse().ok().map(Operand::Float),
        _ if word.starts_with('0') => (word, 8),
        _ => (word, 10),
    };
    u64::from_str_radix(digits, radix).ok().map(Operand::Bits)
}

#[cfg(test)]
mod tests {
    use super::{Operand::*, *};

    fn statement<'a>(
        guard: Option<Operand<'a>>,
        opcode: &'a str,
        of: Vec<Operand<'a>>,
    ) -> Item<'a> {
        Item::Statement(Statement {
            guard,
            opcode,
            operands: of,
        })
    }

    #[test]
    fn scopes_labels_guards_and_operands() {
        let text =
            "{ .reg .f32 a<2>, b; // two\n L: @!p op.shared::cta {a0, _}, [$10+-8], 0f3F800000; }";
        let address = Address {
            base: Bound(10).into(),
            offset: 8u64.wrapping_neg(),
            coordinates: None,
        };
        let operands = vec![
            Vector(vec![Name("a0"), Name("_")]),
            address,
            Bits(0x3F80_0000),
        ];
        let expected = [
            Item::Open,
            statement(None, ".reg", vec![Name(".f32"), Names("a", 2), Name("b")]),
            Item::Label("L"),
            statement(Some(Not(Name("p").into())), "op.shared::cta", operands),
            Item::Close,
        ];
        assert_eq!(parse(text).unwrap(), expected);
    }

    #[test]
    fn an_error_points_at_the_bad_statement() {
        assert_eq!(parse("fence; mov.b32 a b;"), Err("mov.b32 a b;"));
        assert_eq!(parse("fence"), Err("fence"));
    }
}
