//! The values of one column in many rows. They share a buffer, so that thousands cost a few allocations.

use std::ops::Range;

use sea_orm::{ColumnType, Value};

/// Every column is of one of these types.
#[derive(Clone, Copy, PartialEq)]
pub enum Cell<'a> {
    Null,
    Integer(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

/// It leaves out the nulls at its end, so a column that no row uses costs nothing.
pub enum Column {
    Integers(Vec<Option<i64>>),
    Texts(String, Vec<Option<Range<usize>>>),
    Bytes(Vec<u8>, Vec<Option<Range<usize>>>),
}

impl<'a> From<&'a Value> for Cell<'a> {
    fn from(value: &'a Value) -> Cell<'a> {
        match value {
            Value::BigInt(Some(number)) => Cell::Integer(*number),
            Value::String(Some(text)) => Cell::Text(text),
            Value::Bytes(Some(bytes)) => Cell::Bytes(bytes),
            _ => Cell::Null,
        }
    }
}

/// The type of a model's field.
pub trait Field {
    fn cell(&self) -> Cell<'_>;
}

impl Field for i64 {
    fn cell(&self) -> Cell<'_> {
        Cell::Integer(*self)
    }
}

impl Field for String {
    fn cell(&self) -> Cell<'_> {
        Cell::Text(self)
    }
}

impl Field for Vec<u8> {
    fn cell(&self) -> Cell<'_> {
        Cell::Bytes(self)
    }
}

impl<T: Field> Field for Option<T> {
    fn cell(&self) -> Cell<'_> {
        self.as_ref().map_or(Cell::Null, T::cell)
    }
}

impl Column {
    pub fn empty(of: &ColumnType) -> Column {
        match of {
            ColumnType::BigInteger => Column::Integers(Vec::new()),
            ColumnType::String(_) => Column::Texts(String::new(), Vec::new()),
            _ => Column::Bytes(Vec::new(), Vec::new()),
        }
    }

    /// Rows are set in order.
    #[inline(always)]
    pub fn set(&mut self, row: usize, value: Cell) {
        fn put<T: Clone>(all: &mut Vec<Option<T>>, row: usize, value: T) {
            if all.len() < row {
                all.resize(row, None);
            }
            all.push(Some(value));
        }
        match (self, value) {
            (_, Cell::Null) => {}
            (Column::Integers(all), Cell::Integer(number)) => put(all, row, number),
            (Column::Texts(buffer, all), Cell::Text(text)) => {
                put(all, row, buffer.len()..buffer.len() + text.len());
                buffer.push_str(text);
            }
            (Column::Bytes(buffer, all), Cell::Bytes(bytes)) => {
                put(all, row, buffer.len()..buffer.len() + bytes.len());
                buffer.extend_from_slice(bytes);
            }
            _ => unreachable!("a column has one type"),
        }
    }

    #[inline]
    pub fn get(&self, row: usize) -> Cell<'_> {
        let range = |all: &[Option<Range<usize>>]| all.get(row).cloned().flatten();
        let cell = match self {
            Column::Integers(all) => all.get(row).copied().flatten().map(Cell::Integer),
            Column::Texts(buffer, all) => range(all).map(|range| Cell::Text(&buffer[range])),
            Column::Bytes(buffer, all) => range(all).map(|range| Cell::Bytes(&buffer[range])),
        };
        cell.unwrap_or(Cell::Null)
    }

    /// Roughly what it takes to send. Zero if it has only nulls.
    pub fn bytes(&self) -> usize {
        match self {
            Column::Integers(all) => 8 * all.len(),
            Column::Texts(buffer, all) => buffer.len() + 8 * all.len(),
            Column::Bytes(buffer, all) => buffer.len() + 8 * all.len(),
        }
    }
}
