// Package live reads a catalog from a running server.
package live

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/ddl"
	"github.com/trellisc/trellisc/compiler/internal/source"
)

//go:embed sql
var queries embed.FS

const (
	oldestVersion    = 150000
	lockNotAvailable = "55P03"
	connectTimeout   = 15 * time.Second
)

// prologue makes the server print definitions the same way for everyone.
// Printing a view locks its tables, hence the timeout.
const prologue = `
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL standard_conforming_strings = on;
SET LOCAL quote_all_identifiers = off;
SET LOCAL DateStyle = 'ISO, MDY';
SET LOCAL IntervalStyle = postgres;
SET LOCAL TimeZone = 'UTC';
SET LOCAL extra_float_digits = 3;
SET LOCAL lock_timeout = '15s';
SET LOCAL jit = off`

// Database is what a server's catalog says.
type Database struct {
	Catalog *catalog.Catalog
	// Files hold the text of each plain view, into which its problems point.
	Files []*source.File
}

// Read reads the catalog of the database at url, in one read-only transaction.
func Read(ctx context.Context, url string) (*Snapshot, error) {
	conn, err := connect(ctx, url)
	if err != nil {
		return nil, fmt.Errorf("cannot connect to the database: %w", err)
	}
	// Closing ends the transaction too.
	defer func() { _ = conn.Close(ctx) }()
	rows, err := readSnapshot(ctx, conn)
	if err != nil {
		return nil, fmt.Errorf("cannot read the database's catalog: %w", err)
	}
	for i := range rows.relations {
		rows.relations[i].parse()
	}
	for i := range rows.functions {
		rows.functions[i].parse()
	}
	return rows, nil
}

func connect(ctx context.Context, url string) (*pgx.Conn, error) {
	// An application's URL may have the options of a pool, which are no settings of the server.
	pool, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	config := pool.ConnConfig
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	config.RuntimeParams["client_encoding"] = "UTF8"
	// No statement is prepared by name, so a transaction-mode pooler will do.
	config.DefaultQueryExecMode = pgx.QueryExecModeDescribeExec
	return pgx.ConnectConfig(ctx, config)
}

// Snapshot is the rows of the queries in sql/. Nothing changes it once it is read.
type Snapshot struct {
	schemas    []string
	collations []collationRow
	relations  []relationRow
	types      []typeRow
	columns    []columnRow
	keys       []keyRow
	indexes    []indexRow
	functions  []functionRow
	operators  []operatorRow
	casts      []castRow
}

func readSnapshot(ctx context.Context, conn *pgx.Conn) (*Snapshot, error) {
	tx, err := conn.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly})
	if err != nil {
		return nil, err
	}
	if _, err := tx.Exec(ctx, prologue, pgx.QueryExecModeSimpleProtocol); err != nil {
		return nil, err
	}
	var s Snapshot
	var version int
	err = tx.QueryRow(ctx, `SELECT current_setting('server_version_num')::int, array_agg(nspname::text) FROM pg_namespace`).
		Scan(&version, &s.schemas)
	if err != nil {
		return nil, err
	}
	if version < oldestVersion {
		return nil, fmt.Errorf("the server runs PostgreSQL %d, and trellisc needs %d or later", version/10000, oldestVersion/10000)
	}
	s.schemas = slices.DeleteFunc(s.schemas, func(name string) bool { return catalog.IsReserved(name) || ddl.IsSystem(name) })
	for _, step := range []step{
		into(&s.collations, "collations"), s.readRelations, into(&s.types, "types"),
		into(&s.columns, "columns", s.schemas), into(&s.keys, "keys", s.schemas), into(&s.indexes, "indexes", s.schemas),
		into(&s.functions, "functions", s.schemas), into(&s.operators, "operators", s.schemas), into(&s.casts, "casts"),
	} {
		if err := step(ctx, tx); err != nil {
			return nil, err
		}
	}
	return &s, tx.Rollback(ctx)
}

type step func(context.Context, pgx.Tx) error

// into returns the step that runs the named query and keeps its rows.
func into[Row any](kept *[]Row, name string, args ...any) step {
	return func(ctx context.Context, tx pgx.Tx) error {
		query, err := queries.ReadFile("sql/" + name + ".sql")
		if err != nil {
			return err
		}
		rows, _ := tx.Query(ctx, string(query), args...) // CollectRows reports the error
		if *kept, err = pgx.CollectRows(rows, pgx.RowToStructByName[Row]); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	}
}

// readRelations waits for the locks that printing the views needs. When that takes too long, as beside
// the REFRESH of a large materialized view, it leaves out the text of those views that would wait again.
func (s *Snapshot) readRelations(ctx context.Context, tx pgx.Tx) error {
	err := pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error { return into(&s.relations, "relations", s.schemas, false)(ctx, tx) })
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok && failure.Code == lockNotAvailable {
		return into(&s.relations, "relations", s.schemas, true)(ctx, tx)
	}
	return err
}

type oid = uint32

// builder turns rows into a catalog. It has each object by its OID.
type builder struct {
	Database
	collations map[oid]*catalog.Collation
	relations  map[oid]*catalog.Relation
	types      map[oid]*catalog.Type
	functions  map[oid]*catalog.Function
}

// Database returns a new catalog, which the caller may change.
func (s *Snapshot) Database() *Database {
	b := builder{
		Database:   Database{Catalog: catalog.New()},
		collations: map[oid]*catalog.Collation{}, relations: map[oid]*catalog.Relation{},
		types: map[oid]*catalog.Type{}, functions: map[oid]*catalog.Function{},
	}
	for _, name := range s.schemas {
		b.Catalog.EnsureSchema(name)
	}
	// Objects refer to one another in any order, so each sort is first added and then linked.
	each(s.collations, b.addCollation)
	each(s.relations, b.addRelation)
	each(s.types, b.addType)
	each(s.types, b.linkType)
	each(s.columns, b.addColumn)
	each(s.keys, b.addKey)
	each(s.indexes, b.addIndex)
	each(s.relations, b.linkRelation)
	each(s.functions, b.addFunction)
	each(s.functions, b.linkFunction)
	each(s.operators, b.addOperator)
	each(s.casts, b.addCast)
	return &b.Database
}

func each[Row any](rows []Row, add func(Row)) {
	for _, row := range rows {
		add(row)
	}
}

// userSchema returns nil for the schemas of PostgreSQL and of trellisc.
func (b *builder) userSchema(name string) *catalog.Schema {
	if s := b.Catalog.Schemas[name]; s != nil && !s.IsBuiltin() {
		return s
	}
	return nil
}
