package conformance_test

import (
	"context"
	"regexp"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/internal/testkit/casefile"
	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/script"
)

// patience turns a hang into a failure that names its stage.
const patience = 2 * time.Minute

var (
	// privileged matches SQL that an ordinary role may not run.
	privileged = regexp.MustCompile(`(?i)\b(CREATE ROLE|SET ROLE|CREATE PUBLICATION|session_replication_role)\b`)
	timeZone   = regexp.MustCompile(`(?im)^\s*SET TIME ZONE [^;]+;`)
)

// database is one of a case's twins.
type database struct {
	*pgtest.DB
	view string
	// reader has the time zone that the view declares.
	reader *pgx.Conn
}

// setUp loads a case's schema and data. The tables belong to an ordinary role, which also installs and drains.
func setUp(t *testing.T, c casefile.Case) *database {
	db := &database{DB: pgtest.Database(t), view: c.Name()}
	if privileged.MatchString(c.Schema) {
		for _, statement := range script.Split(c.Schema) {
			db.write(t, "schema", statement.SQL)
		}
	} else {
		db.write(t, "schema", c.Schema)
	}
	db.write(t, "data", c.Data)
	db.reader = db.Connect(t)
	must(t, "set the time zone", script.Run(t.Context(), db.reader.PgConn(), timeZone.FindString(c.View)))
	return db
}

// forceIncremental turns off, for all later sessions, the choices that are made for cost alone.
func (db *database) forceIncremental(t *testing.T) {
	t.Helper()
	db.ExecSuper(t, "ALTER DATABASE "+pgx.Identifier{db.Name}.Sanitize()+" SET trellis.force_incremental = on")
	db.Pool.Reset()
}

// write runs a section in a session of its own, so that its settings end with it.
func (db *database) write(t *testing.T, stage, section string) {
	t.Helper()
	if section == "" {
		return
	}
	url := db.URL
	if privileged.MatchString(section) {
		url = db.SuperURL
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, url)
	must(t, stage, err)
	defer conn.Close(ctx)
	must(t, stage, script.Run(ctx, conn.PgConn(), section))
}

// exec sends SQL as one message, and so as one transaction.
func (db *database) exec(t *testing.T, stage, sql string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	_, err := db.Pool.Exec(ctx, sql)
	must(t, stage, err)
}

func (db *database) read(t *testing.T) oracle.Result {
	t.Helper()
	result, err := oracle.ReadRelation(t.Context(), db.reader, db.view)
	must(t, "read "+db.view, err)
	return result
}

func (db *database) objects(t *testing.T) oracle.Result {
	t.Helper()
	objects, err := oracle.Objects(t.Context(), db.reader)
	must(t, "list objects", err)
	return objects
}

// objectNames is the part of objects that twins have in common.
func (db *database) objectNames(t *testing.T) oracle.Result {
	t.Helper()
	objects := db.objects(t)
	objects.Columns = objects.Columns[:1]
	for i, row := range objects.Rows {
		objects.Rows[i] = row[:1]
	}
	return objects
}
