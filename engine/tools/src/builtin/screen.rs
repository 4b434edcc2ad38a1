//! A command's output as a terminal would leave it: without colours, and without what was drawn over.

use anstyle_parse::{Params, Parser, Perform, Utf8Parser};

/// How far an escape sequence can move the cursor beyond what has been written.
const MAX_MOVE: usize = 200;

/// `None` if it is plain text already.
pub(super) fn as_shown(output: &str) -> Option<String> {
    output.find(['\r', '\u{8}', '\u{1b}'])?;
    let (mut parser, mut screen) = (Parser::<Utf8Parser>::new(), Screen::default());
    for byte in output.bytes() {
        // A sequence that never ends must not swallow the lines that follow.
        if byte == b'\n' {
            parser = Parser::<Utf8Parser>::new();
        }
        parser.advance(&mut screen, byte);
    }
    screen.line();
    let lines: Vec<String> = screen.lines.iter().map(String::from_iter).collect();
    Some(lines.join("\n"))
}

/// It has no edges, so no line is wrapped and none scrolls away.
#[derive(Default)]
struct Screen {
    lines: Vec<Vec<char>>,
    row: usize,
    column: usize,
}

impl Screen {
    fn line(&mut self) -> Option<&mut Vec<char>> {
        self.lines.resize(self.lines.len().max(self.row + 1), vec![]);
        self.lines.get_mut(self.row)
    }
}

impl Perform for Screen {
    fn print(&mut self, letter: char) {
        let column = self.column;
        self.column += 1;
        let Some(line) = self.line() else { return };
        line.resize(line.len().max(column + 1), ' ');
        line.get_mut(column).into_iter().for_each(|cell| *cell = letter);
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\n' => (self.row, self.column) = (self.row + 1, 0),
            b'\r' => self.column = 0,
            b'\t' => self.print('\t'),
            0x08 => self.column = self.column.saturating_sub(1),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, _: &[u8], _: bool, action: u8) {
        let number = params.iter().next().and_then(<[u16]>::first).map_or(0, |it| usize::from(*it));
        let (steps, column) = (number.clamp(1, MAX_MOVE), self.column);
        match action {
            b'A' => self.row = self.row.saturating_sub(steps),
            b'B' => self.row = (self.row + steps).min(self.lines.len()),
            b'D' => self.column = column.saturating_sub(steps),
            b'F' => (self.row, self.column) = (self.row.saturating_sub(steps), 0),
            b'G' => self.column = steps - 1,
            b'K' if number != 1 => self
                .line()
                .into_iter()
                .for_each(|it| it.truncate(if number == 0 { column } else { 0 })),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_stays_on_the_screen_is_kept() {
        let cases = [
            ("10%\r50%\r100%\nwarning\r\n語 1\r語 2\n", "100%\nwarning\n語 2\n"),
            ("\u{1b}[1;31merror\u{1b}[0m:\tx", "error:\tx"),
            ("downloading\r\u{1b}[Kdone", "done"),
            ("a 0\nb 0\n\u{1b}[2Aa 9\nb 9\n", "a 9\nb 9\n"),
            ("|\u{8}/\u{8}-", "-"),
            ("\u{1b}]0;never ended\nkept", "\nkept"),
        ];
        for (output, shown) in cases {
            assert_eq!(as_shown(output).unwrap(), shown);
        }
    }
}
