//! Class names, from the JVM's spelling to the source's.

/// `[[Ljava/lang/String;` becomes `java.lang.String[][]`.
pub fn source_name(internal: &[u8]) -> String {
    let internal = String::from_utf8_lossy(internal);
    let element = internal.trim_start_matches('[');
    let dimensions = internal.len() - element.len();
    let element = match element {
        _ if dimensions == 0 => element,
        "Z" => "boolean",
        "B" => "byte",
        "C" => "char",
        "S" => "short",
        "I" => "int",
        "J" => "long",
        "F" => "float",
        "D" => "double",
        _ => element.strip_prefix('L').unwrap_or(element).trim_end_matches(';'),
    };
    element.replace('/', ".") + &"[]".repeat(dimensions)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_source() {
        let names = [
            ("java/util/Map$Entry", "java.util.Map$Entry"),
            ("[[Ljava/lang/String;", "java.lang.String[][]"),
            ("[B", "byte[]"),
            ("B", "B"),
            ("[LB;", "B[]"),
            ("List", "List"),
        ];
        for (internal, source) in names {
            assert_eq!(source_name(internal.as_bytes()), source);
        }
    }
}
