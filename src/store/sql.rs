//! Statements, and the splitting of many rows among them.

use std::iter::once;

use sea_orm::{Value, sea_query::ArrayType};

/// Well under MariaDB's default packet limit of 16 MiB.
const BYTES_PER_STATEMENT: usize = 4 << 20;

/// Where each number of rows is a statement to prepare and keep, counts above this are multiples of it.
const STEP: usize = 64;
const ROWS_PER_STATEMENT: usize = 8 * STEP;

/// A statement of no more values than this may travel with another. Each pairing is prepared and
/// kept too, so there must be few.
const PASSENGER_VALUES: usize = 12;

/// A statement with a `?` for each value.
#[derive(Default)]
pub struct Sql {
    pub text: String,
    pub values: Vec<Value>,
}

/// Statements that are built as they are needed.
pub type Statements<'a> = Box<dyn Iterator<Item = Sql> + Send + 'a>;

impl Sql {
    pub fn new(text: impl Into<String>, values: impl IntoIterator<Item = Value>) -> Sql {
        Sql { text: text.into(), values: values.into_iter().collect() }
    }

    pub fn push(&mut self, text: &str, values: impl IntoIterator<Item = Value>) {
        self.text.push_str(text);
        self.values.extend(values);
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    /// Takes `next` along, and gives what must now be sent, if anything.
    pub fn carry(&mut self, next: Sql) -> Option<Sql> {
        if self.is_empty() {
            *self = next;
        } else if self.values.is_empty()
            || (next.values.len() <= PASSENGER_VALUES && self.text.matches(';').count() < 6)
        {
            self.text.push(';');
            self.push(&next.text, next.values);
        } else {
            return Some(std::mem::replace(self, next));
        }
        // A long one leaves at once, to run while the next is built.
        (self.values.len() > 10 * STEP).then(|| std::mem::take(self))
    }
}

/// `item`, `count` times over, with commas between.
pub fn repeated(item: &str, count: usize) -> String {
    let mut text = [item, ","].concat().repeat(count);
    text.pop();
    text
}

/// Splits rows into statements' worth. `as_arrays`, one prepared statement serves any number.
pub fn chunks<const N: usize>(
    rows: impl IntoIterator<Item = [Value; N]>,
    as_arrays: bool,
) -> impl Iterator<Item = Vec<[Value; N]>> {
    let (mut rows, mut rest) = (rows.into_iter().fuse(), Vec::new());
    std::iter::from_fn(move || {
        let (mut chunk, mut bytes) = (std::mem::take(&mut rest), 0);
        chunk.reserve(rows.size_hint().1.unwrap_or(0).min(ROWS_PER_STATEMENT));
        while chunk.len() < ROWS_PER_STATEMENT
            && bytes < BYTES_PER_STATEMENT
            && let Some(row) = rows.next()
        {
            bytes += row.iter().filter_map(content).map(<[u8]>::len).sum::<usize>();
            chunk.push(row);
        }
        if !as_arrays && chunk.len() > STEP && bytes < BYTES_PER_STATEMENT {
            rest = chunk.split_off(chunk.len() / STEP * STEP);
        }
        (!chunk.is_empty()).then_some(chunk)
    })
}

/// Turns rows into one PostgreSQL array for each column.
pub fn arrays<const N: usize>(rows: Vec<[Value; N]>) -> [Value; N] {
    let mut columns: [Vec<Value>; N] = std::array::from_fn(|_| Vec::with_capacity(rows.len()));
    for row in rows {
        columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
    }
    columns.map(|column| {
        let element = match column.first() {
            Some(Value::String(_)) => ArrayType::String,
            Some(Value::Bytes(_)) => ArrayType::Bytes,
            _ => ArrayType::BigInt,
        };
        Value::Array(element, Some(Box::new(column)))
    })
}

/// Turns rows into a SQLite query that gives them back.
pub fn from_values<const N: usize>(mut rows: Vec<[Value; N]>) -> Sql {
    let columns = rows[0].iter().zip(1..).map(|(value, number)| match value {
        Value::String(_) => format!("CAST({} AS TEXT)", unpacked(number)),
        Value::Bytes(_) => unpacked(number),
        _ => format!("column{number}"),
    });
    let text = format!(
        "SELECT {} FROM (SELECT ? AS pack), (VALUES {}) WHERE true",
        columns.collect::<Vec<_>>().join(", "),
        repeated(&format!("({})", repeated("?", N)), rows.len())
    );
    let pack = pack(rows.as_flattened_mut(), |_| true);
    Sql::new(text, once(pack).chain(rows.into_flattened()))
}

/// Likewise for PostgreSQL, which is slow to turn bytes into text, and would copy arrays that stood
/// in a FROM clause to a table.
pub fn from_arrays<const N: usize>(mut rows: Vec<[Value; N]>) -> Sql {
    let is_packed = |value: &Value| matches!(value, Value::Bytes(_));
    let columns = rows[0].iter().zip(1..).map(|(value, number)| match is_packed(value) {
        true => unpacked(number),
        false => format!("column{number}"),
    });
    let unnested: Vec<_> = (1..=N).map(|number| format!("unnest(?) column{number}")).collect();
    let text = format!(
        "SELECT {} FROM (SELECT ? AS pack) p, (SELECT {}) v",
        columns.collect::<Vec<_>>().join(", "),
        unnested.join(", ")
    );
    let pack = pack(rows.as_flattened_mut(), is_packed);
    Sql::new(text, once(pack).chain(arrays(rows)))
}

/// Moves text and bytes into one value, since the drivers copy each value three times over on its
/// way. In place of each it leaves a number, with its start in the high half and its length in the low.
fn pack(values: &mut [Value], is_packed: impl Fn(&Value) -> bool) -> Value {
    let bytes: usize = values.iter().filter_map(content).map(<[u8]>::len).sum();
    // Never empty, or SQLite would give nulls for its parts.
    let mut pack = Vec::with_capacity(1 + bytes);
    pack.push(0);
    for value in values {
        if let Some(bytes) = content(value).filter(|_| is_packed(value)) {
            let part = (pack.len() as i64 + 1) << 32 | bytes.len() as i64;
            pack.extend_from_slice(bytes);
            *value = part.into();
        }
    }
    pack.into()
}

fn unpacked(number: usize) -> String {
    format!(
        "substr(pack, CAST(column{number} >> 32 AS INT), CAST(column{number} & 2147483647 AS INT))"
    )
}

fn content(value: &Value) -> Option<&[u8]> {
    match value {
        Value::String(text) => text.as_deref().map(str::as_bytes),
        Value::Bytes(bytes) => bytes.as_deref(),
        _ => None,
    }
}
