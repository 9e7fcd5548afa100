//! Converts vectors of floats of 16 bits: by F16C or AVX-512 where there is one, and else lane by lane.

use kernroof_ir::Type;

use super::intrinsics::VectorType;
use crate::halves::Conversion;
use crate::writer::{Writer, emit};

/// Defines the conversion's function for vectors, whose name has `_lanes` after it.
pub(super) fn define(
    writer: &mut Writer,
    conversion: Conversion,
    from: &VectorType,
    to: &VectorType,
) {
    let (function, lanes, result) = (conversion.function(), from.lanes, &to.name);
    emit!(
        writer,
        "\nstatic inline {result} {function}_lanes({} a) {{
             {result} b = {{0}};",
        from.name
    );
    let by_lane = format!("for (int l = 0; l < {lanes}; ++l) b[l] = {function}(a[l]);");
    match on_x86(conversion, lanes, result) {
        Some((feature, code)) => {
            emit!(writer, "#ifdef {feature}\n{code}\n#else\n{by_lane}\n#endif")
        }
        None => writer.line(&by_lane),
    }
    writer.lines("return b;\n}");
}

/// The macro that tells of the instructions, and the statements that make `b` of `a` with them.
fn on_x86(conversion: Conversion, lanes: i64, result: &str) -> Option<(&'static str, String)> {
    let is_brain = [conversion.from, conversion.to].contains(&Type::BFloat16);
    let (feature, r) = match lanes {
        16 => ("__AVX512F__", "v"),
        8 if is_brain => ("__AVX2__", "x"),
        8 => ("__F16C__", "x"),
        _ => return None,
    };
    let assembly =
        |text: &str, to: &str| format!(r#"__asm__("{text} %1, %0" : "={r}"({to}) : "{r}"(a));"#);
    let words = format!(
        "typedef unsigned words __attribute__((vector_size({})));",
        4 * lanes
    );
    let code = match (conversion.from, conversion.to) {
        (Type::Float16, _) => assembly("vcvtph2ps", "b"),
        (Type::Float32, Type::Float16) => assembly("vcvtps2ph $0,", "b"),
        (Type::BFloat16, _) => {
            let widen = assembly("vpmovzxwd", "wide");
            format!("{words}\nwords wide;\n{widen}\nb = ({result})(wide << 16);")
        }
        (Type::Float32, _) => format!(
            "{words}
             const words bits = (words)a, rounded = bits + 0x7fff + (bits >> 16 & 1);
             b = CONVERT((rounded | (words)(a != a)) >> 16, {result});"
        ),
        _ => return None,
    };
    Some((feature, code))
}
