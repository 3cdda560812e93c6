//! The database's schema, version by version. A released migration never changes.

mod v1_schema;

use sea_orm_migration::prelude::*;

/// Where the applied versions are recorded.
pub const TABLE: &str = "taskyard_migration";

pub struct Migrator;

impl MigratorTrait for Migrator {
    fn migrations() -> Vec<Box<dyn MigrationTrait>> {
        vec![Box::new(v1_schema::Migration)]
    }

    fn migration_table_name() -> DynIden {
        TABLE.into_iden()
    }
}
