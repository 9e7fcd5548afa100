//! What `torch.compile` fused into a kernel, read from the Python file that Inductor wrote.
//!
//! A comment above each Triton kernel lists its operators and inputs. Its loads and stores have the
//! sizes in them, unless those are dynamic, and `traffic` counts the elements that they reach.

mod index;
mod traffic;

use crate::source::Source;

/// The operator of all such kernels.
const OP: &str = "torch.compile";
/// Templates, such as those of products, do more than their loads and stores tell.
const PLAIN: [&str; 3] = ["triton_poi_", "triton_red_", "triton_per_"];
const MOST_SHAPES: usize = 8;

/// Adds what `file` says of the kernel `name`.
pub(crate) fn describe(file: &str, name: &str, source: &mut Source) {
    source.origin.op = Some(OP.into());
    let Some((before, after)) = file.split_once(&format!("\n{name} = async_compile.triton("))
    else {
        return;
    };
    let comment = before.rsplit("\n\n").next().unwrap_or_default();
    let listed = between(comment, "Original ATen: [", "]").unwrap_or_default();
    let fused = listed.split(", ").filter(|op| !op.is_empty());
    source.origin.fused = fused.map(|op| op.replacen('.', "::", 1)).collect();
    let inputs = comment
        .lines()
        .filter(|line| line.contains("= PlaceHolder"));
    (source.origin.dtypes, source.origin.shapes) =
        inputs.filter_map(tensor).take(MOST_SHAPES).unzip();
    if PLAIN.iter().any(|prefix| name.starts_with(prefix)) {
        source.estimate = between(after, "'''", "'''").and_then(traffic::estimate);
    }
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

/// From `%x : Tensor "bf16[8, 1024][1024, 1]cuda:0" = PlaceHolder`.
fn tensor(line: &str) -> Option<(String, Vec<i64>)> {
    let (short, sizes) = between(line, "Tensor \"", "]")?.split_once('[')?;
    let sizes = sizes.split(", ").filter(|size| !size.is_empty());
    let shape = sizes.map(|size| size.parse().ok()).collect::<Option<_>>()?;
    let (kind, bits) = short.split_at(short.find(|letter: char| letter.is_ascii_digit())?);
    let dtype = match kind {
        "b" => "bool".into(),
        "bf" => format!("bfloat{bits}"),
        "f" => format!("float{bits}"),
        "i" => format!("int{bits}"),
        "u" => format!("uint{bits}"),
        _ => short.into(),
    };
    Some((dtype, shape))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(name: &str, sizes: &str, body: &str) -> Source {
        let file = format!(
            "import torch\n\n\n\
             # Topologically Sorted Source Nodes: [y], Original ATen: [aten.mul, aten._to_copy]\n\
             #   %x : Tensor \"bf16[8, 64][64, 1]cuda:0\" = PlaceHolder[target=x]\n\
             #   %y : Tensor \"f32[8, 64][64, 1]cuda:0\"[num_users=1] = call_function[target=mul]\n\
             {name} = async_compile.triton('{name}', '''\n\
             triton_meta={{'signature': {{'in_ptr0': '*bf16', 'in_ptr1': '*i64', \
             'out_ptr0': '*fp32', {sizes}}}}}\n\
             def {name}(in_ptr0, in_ptr1, out_ptr0):\n{body}\n''', device_str='cuda')\n"
        );
        let mut source = Source::default();
        describe(&file, name, &mut source);
        source
    }

    /// Of 8 rows of 64 elements.
    fn traffic(accesses: &str) -> Option<[f64; 2]> {
        let body = format!(
            "xnumel = 512\nxindex = xoffset + tl.arange(0, XBLOCK)[:]\nx2 = xindex\n\
             x0 = (xindex % 64)\nx1 = xindex // 64\n{accesses}"
        );
        let estimate = described("triton_poi_0", "'xnumel': 'i32'", &body).estimate?;
        Some([estimate.read.0, estimate.written.0])
    }

    #[test]
    fn the_comment_gives_the_operators_and_the_inputs() {
        let origin = described("triton_tem_0", "", "").origin;
        assert_eq!(origin.fused, ["aten::mul", "aten::_to_copy"]);
        assert_eq!(
            (origin.dtypes, origin.shapes),
            (vec!["bfloat16".into()], vec![vec![8, 64]])
        );
    }

    #[test]
    fn each_element_counts_once() {
        let load =
            |index: &str| format!("tmp0 = tl.load(in_ptr0 + ({index}), xmask).to(tl.float32)\n");
        for (indices, elements) in [
            (&["x2"][..], 512.0),
            (&["x0"], 64.0),
            (&["x1"], 8.0),
            (&["0"], 1.0),
            (&["x2 // 4"], 128.0),
            (&["x0 + 128*x1"], 512.0),
            (&["x0 + 128*x1", "64 + x0 + 128*x1"], 1024.0),
            (&["x2", "x2", "64*x1 + ((32 + x0) % 64)"], 512.0),
            (&["tl.broadcast_to((-1) + x0, [XBLOCK])"], 63.0),
        ] {
            let loads = String::from_iter(indices.iter().map(|index| load(index)));
            assert_eq!(traffic(&loads), Some([2.0 * elements, 0.0]), "{indices:?}");
        }
    }

    #[test]
    fn a_gather_reaches_as_many_elements_as_its_index_varies() {
        let gather = "tmp0 = tl.load(in_ptr1 + (x1), None)\ntmp1 = tmp0 + 7\n\
                      tmp2 = tl.load(in_ptr0 + (x0 + 64*tmp1), None)\n\
                      tl.store(out_ptr0 + (x2), tmp2, None)";
        assert_eq!(traffic(gather), Some([8.0 * 8.0 + 1024.0, 2048.0]));
        let check = "tl.device_assert(0 <= tmp1, \"index out of bounds: 0 <= tmp1 < 2\")\ntmp2 =";
        let from_two_rows = gather.replace("tmp2 =", check);
        assert_eq!(traffic(&from_two_rows), Some([8.0 * 8.0 + 256.0, 2048.0]));
    }

    #[test]
    fn a_reduction_reads_its_rows_once_and_dynamic_sizes_have_no_estimate() {
        let body = "xnumel = 8\nx0 = xindex\nfor r0_offset in range(0, r0_numel, R0_BLOCK):\n\
                    r0_1 = r0_index\ntmp0 = tl.load(in_ptr0 + (r0_1 + 64*x0), r0_mask, other=0.0)\n\
                    tl.store(out_ptr0 + (x0), tmp2, xmask)";
        let sizes = "'xnumel': 'i32', 'r0_numel': 'i32'";
        let fixed = described("triton_red_0", sizes, &format!("r0_numel = 64\n{body}"));
        let estimate = fixed.estimate.unwrap();
        assert_eq!([estimate.read.0, estimate.written.0], [1024.0, 32.0]);
        assert_eq!(described("triton_red_0", sizes, body).estimate, None);
    }
}
