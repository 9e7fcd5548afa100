//! Outlines from a short text: `a:8:M,N b:8:M,N | j=1..M-2 { i=0..N-1 { a[j-1,i] !b[j,i] } }`.
//!
//! An array has its element size and shape, bounds are inclusive and may end in `:step`, `!` marks a
//! store, and `@c` is the subscript `c[innermost counter]`. Capital letters are the given sizes.

use kernroof_ir::outline::{Block, Compound, Node, Outline, Repeat, Storage, Term, Touch};

pub const STAR_2D: &str = "a:8:M,N b:8:M,N | j=1..M-2 { i=1..N-2 { \
    a[j,i-1] a[j,i+1] a[j-1,i] a[j+1,i] !b[j,i] } }";
pub const STAR_3D: &str = "a:8:M,N,N b:8:M,N,N | k=1..M-2 { j=1..N-2 { i=1..N-2 { \
    a[k,j,i-1] a[k,j,i+1] a[k,j-1,i] a[k,j+1,i] a[k-1,j,i] a[k+1,j,i] !b[k,j,i] } } }";
pub const TRIAD: &str = "a:8:N b:8:N c:8:N d:8:N | i=0..N-1 { b[i] c[i] d[i] !a[i] }";
pub const TRANSPOSE: &str = "a:8:N,M b:8:M,N | j=0..M-1 { i=0..N-1 { a[i,j] !b[j,i] } }";

/// With `M` and `N`.
pub fn outline(text: &str, m: i64, n: i64) -> Outline {
    let text = text
        .replace('M', &m.to_string())
        .replace('N', &n.to_string());
    let (arrays, body) = text.split_once('|').unwrap();
    let arrays = Vec::from_iter(arrays.split_whitespace().map(storage));
    let body = nodes(&mut body.split_whitespace(), &arrays, &mut Vec::new());
    Outline {
        name: "test".into(),
        arrays,
        body,
    }
}

fn storage(text: &str) -> Storage {
    let [name, size, shape] = Vec::from_iter(text.split(':'))[..] else {
        panic!("{text}")
    };
    let shape = Vec::from_iter(shape.split(',').map(|size| linear(size, &[]).value(&[])));
    let size: i64 = size.parse().unwrap();
    Storage {
        name: name.into(),
        element: format!("{size} bytes"),
        element_size: size as usize,
        strides: (1..=shape.len())
            .map(|axis| size * shape[axis..].iter().product::<i64>())
            .collect(),
        shape,
        address: None,
    }
}

fn linear(text: &str, counters: &[String]) -> Term {
    let (mut constant, mut slopes) = (0, vec![0; counters.len()]);
    for term in text
        .replace('-', "+-1*")
        .split('+')
        .filter(|term| !term.is_empty())
    {
        let factor: i64 = term
            .split('*')
            .filter_map(|factor| factor.parse::<i64>().ok())
            .product();
        match term
            .split('*')
            .find(|factor| factor.parse::<i64>().is_err())
        {
            Some(name) => {
                slopes[counters
                    .iter()
                    .rposition(|counter| counter == name)
                    .expect(name)] += factor
            }
            None => constant += factor,
        }
    }
    Term::linear(constant, slopes)
}

fn nodes<'a>(
    words: &mut impl Iterator<Item = &'a str>,
    arrays: &[Storage],
    counters: &mut Vec<String>,
) -> Vec<Node> {
    let array = |name: &str| {
        arrays
            .iter()
            .position(|array| array.name == name)
            .expect(name)
    };
    let mut body = Vec::new();
    while let Some(word) = words.next().filter(|&word| word != "}") {
        if let Some((counter, range)) = word.split_once('=') {
            let (range, step) = range.split_once(':').unwrap_or((range, "1"));
            let (first, last) = range.split_once("..").unwrap();
            let (first, last) = (linear(first, counters), linear(last, counters));
            words.next();
            counters.push(counter.into());
            body.push(Node::Loop(Repeat {
                together: 1,
                guard: None,
                counter: counter.into(),
                line: None,
                first,
                last,
                step: step.parse().unwrap(),
                body: nodes(words, arrays, counters),
            }));
            counters.pop();
            continue;
        }
        let (name, subscripts) = word.trim_matches(['!', ']']).split_once('[').unwrap();
        let subscript = |text: &str| match text.strip_prefix('@') {
            Some(name) => {
                let subscripts = vec![linear(counters.last().unwrap(), counters)];
                Compound::Loaded(array(name), subscripts).term().unwrap()
            }
            None => linear(text, counters),
        };
        if !matches!(body.last(), Some(Node::Block(_))) {
            body.push(Node::Block(Block::default()));
        }
        if let Some(Node::Block(block)) = body.last_mut() {
            block.operations.float64_flops += u64::from(!word.starts_with('!'));
            block.touches.push(Touch {
                array: array(name),
                subscripts: subscripts.split(',').map(subscript).collect(),
                is_store: word.starts_with('!'),
                is_conditional: false,
                guard: None,
            });
        }
    }
    body
}

/// One or two nests over arrays of `M` by `N`, with offsets, strides, transposes, vectors,
/// triangles, reversed loops and statements between the loops.
pub fn random(rng: &mut fastrand::Rng) -> String {
    let mut text = String::new();
    for name in ["a", "b", "c"] {
        text += &format!("{name}:{}:M,N ", [4, 8, 8][rng.usize(..3)]);
    }
    text += "t:8:N,M x:8:N y:8:M |";
    for _ in 0..rng.usize(1..=2) {
        let outer = ["2..M-3", "2..M-3", "M-3..2:-1", "2..M-3:2"][rng.usize(..4)];
        let inner = [
            "2..N-3",
            "2..N-3",
            "2..N-3",
            "N-3..2:-1",
            "2..N-3:3",
            "2..j",
        ];
        text += &format!(" j={outer} {{ ");
        if rng.u8(..4) == 0 {
            text += "y[j] !y[j] ";
        }
        text += &format!("i={} {{", inner[rng.usize(..inner.len())]);
        for _ in 0..rng.usize(1..6) {
            let (name, j, i) = (["a", "b"][rng.usize(..2)], rng.i8(-2..=2), rng.i8(-2..=2));
            text += &match rng.u8(..10) {
                0 => " x[i]".into(),
                1 => " t[i,j]".into(),
                _ => format!(" {name}[j{j:+},i{i:+}]"),
            };
        }
        text += [" !c[j,i] } }", " !c[j,i] } }", " !b[j,i] } }", " } }"][rng.usize(..4)];
    }
    text
}
