package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
)

// Template is SQL that many tests begin with. It runs once in each process, in a database that theirs are copies of.
//
// Nothing runs when a test process ends, so that database stays until the next template is made on the same server.
type Template struct {
	// name returns the name of the database, and of the role that owns what is in it.
	name func() (string, error)
	// lease holds an advisory lock on that name for as long as the process lives.
	lease *pgx.Conn
}

// NewTemplate returns a template that is made when it is first used.
func NewTemplate(sql func() string) *Template {
	template := &Template{}
	template.name = sync.OnceValues(func() (string, error) { return template.make(context.Background(), sql()) })
	return template
}

// Database is [Database] as it would be after its owner has run the template's SQL.
func (template *Template) Database(t testing.TB) *DB {
	t.Helper()
	name, err := template.name()
	must(t, "make a template", err)
	db := sharedDatabase(t, name)
	db.ExecSuper(t, fmt.Sprintf("REASSIGN OWNED BY %s TO %s", name, db.Name))
	return db
}

func (template *Template) make(ctx context.Context, sql string) (string, error) {
	serverURL, err := sharedURL()
	if err != nil {
		return "", err
	}
	if template.lease, err = pgx.Connect(ctx, serverURL); err != nil {
		return "", err
	}
	if err := dropAbandonedTemplates(ctx, template.lease); err != nil {
		return "", err
	}
	name := templatePrefix + strings.ToLower(rand.Text()[:12])
	// The superuser owns the database, as REASSIGN OWNED would take that along too.
	err = execAll(ctx, template.lease, "SELECT pg_advisory_lock(hashtext('"+name+"'))", "CREATE ROLE "+name,
		"CREATE DATABASE "+name+" TEMPLATE template0 ENCODING 'UTF8'", "GRANT CREATE ON DATABASE "+name+" TO "+name)
	if err != nil {
		return "", err
	}
	config := template.lease.Config()
	config.Database = name
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return "", err
	}
	err = execAll(ctx, conn, "GRANT CREATE ON SCHEMA public TO "+name, "SET ROLE "+name, sql, "RESET ROLE", "REVOKE CREATE ON SCHEMA public FROM "+name)
	return name, errors.Join(err, conn.Close(ctx))
}

const templatePrefix = "test_template_"

// dropAbandonedTemplates drops those whose process has ended.
func dropAbandonedTemplates(ctx context.Context, conn *pgx.Conn) error {
	rows, _ := conn.Query(ctx, // Collecting reports the error.
		"SELECT rolname FROM pg_roles WHERE CASE WHEN starts_with(rolname, $1) THEN pg_try_advisory_lock(hashtext(rolname)) END", templatePrefix)
	names, err := pgx.CollectRows(rows, pgx.RowTo[string])
	for _, name := range names {
		// A copy whose test was killed may still depend on the role, which then stays.
		_ = execAll(ctx, conn, "DROP DATABASE IF EXISTS "+name, "DROP ROLE IF EXISTS "+name)
	}
	return err
}
