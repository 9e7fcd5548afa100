//! Types and numbers as C spells them, without any header.

use kernroof_ir::{Constant, Type};

/// On a 64-bit system.
pub fn c_type(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "_Bool",
        Type::Int8 => "signed char",
        Type::Int16 => "short",
        Type::Int32 => "int",
        Type::Int64 => "long",
        Type::UInt8 => "unsigned char",
        Type::UInt16 => "unsigned short",
        Type::UInt32 => "unsigned",
        Type::UInt64 => "unsigned long",
        Type::Float16 => "_Float16",
        Type::BFloat16 => "__bf16",
        Type::Float32 => "float",
        Type::Float64 => "double",
    }
}

/// It has this value once it is converted to the value's type.
pub fn c_literal(value: Constant) -> String {
    let number = value.to_float();
    match value.ty() {
        ty if !ty.is_float() => format!("{}L", value.to_integer() as i64),
        _ if number.is_nan() => "__builtin_nan(\"\")".to_owned(),
        _ if number.is_infinite() => format!("{:?} * __builtin_inf()", number.signum()),
        Type::Float32 => format!("{value}f"),
        _ => value.to_string(),
    }
}

/// `[2][3]`.
pub fn c_axes(shape: &[i64]) -> String {
    String::from_iter(shape.iter().map(|length| format!("[{length}]")))
}
