use super::*;
use crate::platforms::DISCORD_MARKS;

#[test]
fn structure_becomes_lines_and_styles() {
    let markdown = "# Title\n\nSome **bold _and_** <b>x</b>\nnext\n\n1. one\n   - `a`\n2. [two](https://a.example/(x)) [me](tg://user?id=1)\n\n```rust\nlet a;\n```\nend";
    let expected = "**Title**\n\nSome **bold** ***and*** \\<b\\>x\\</b\\>\nnext\n\n1. one\n  • `a`\n2. [two](https://a.example/%28x%29) me\n\n```rust\nlet a;\n```\n\nend";
    assert_eq!(DISCORD_MARKS.render(&parse(markdown)), expected);
}

#[test]
fn every_part_fits_closes_its_fences_and_loses_nothing() {
    let bits = [
        "word ",
        "語",
        "😀",
        "👩‍👩‍👧",
        "\n",
        "\n\n",
        "\n```sh\n",
        "\n```\n",
        "**",
        "`",
        "_",
        "<",
        "\n- ",
        "[a](https://a.example)",
    ];
    let size = |text: &[Piece]| utf16_length(&DISCORD_MARKS.render(text));
    let letters = |pieces: &[Piece]| {
        pieces
            .iter()
            .flat_map(|it| it.text.chars())
            .filter(|it| !it.is_whitespace())
            .collect::<String>()
    };
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let markdown: String =
            (0..random.usize(..120)).filter_map(|_| random.choice(bits)).collect();
        let (whole, limit) = (parse(&markdown), random.usize(60..200));
        let parts = split(whole.clone(), limit, usize::MAX, size);
        assert_eq!(letters(&parts.concat()), letters(&whole), "seed {seed}");
        for part in parts {
            let text = DISCORD_MARKS.render(&part);
            assert!(
                size(&part) <= limit && text.matches("```").count().is_multiple_of(2),
                "seed {seed}: {text}"
            );
            assert!(
                !letters(&part).starts_with('\u{200d}') && !letters(&part).ends_with('\u{200d}'),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_url_within_a_word_is_not_escaped() {
    let text = "(https://example.com/my_repo/a_b#top)";
    assert_eq!(DISCORD_MARKS.render(&plain(&format!("a_b{text}"))), format!("a\\_b{text}"));
}
