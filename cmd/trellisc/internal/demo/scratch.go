package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/internal/lib/cluster"
)

// chorePatience bounds a statement that an interrupt must not cut short.
const chorePatience = time.Minute

// scratch is a database that lasts as long as the demo. Its close undoes as much as its open did.
type scratch struct {
	server *cluster.Cluster // nil on the user's server
	config *pgx.ConnConfig  // reaches the server, as whoever may create databases
	// database and role are set once they have been created.
	database, role string
	conn           *pgx.Conn
}

func (s *scratch) open(ctx context.Context, out io.Writer, url string) (err error) {
	if url == "" {
		fmt.Fprintln(out, "Starting a throwaway PostgreSQL.")
		s.server, err = cluster.Start(ctx, cluster.Options{Progress: func(line string) { fmt.Fprintln(out, line) }})
		if err != nil {
			return fmt.Errorf("start PostgreSQL: %w", err)
		}
		url = s.server.URL()
	}
	if s.config, err = pgx.ParseConfig(url); err != nil {
		return err
	}
	if err := s.create(ctx); err != nil {
		return fmt.Errorf("create a scratch database: %w", err)
	}
	config := s.config.Copy()
	config.Database = s.database
	if s.conn, err = pgx.ConnectConfig(ctx, config); err != nil {
		return err
	}
	// The login's own settings may name schemas that a new database lacks.
	setup := "SET search_path = public; SET statement_timeout = 0"
	if s.role != "" {
		setup += "; SET ROLE " + s.role
	}
	_, err = s.conn.Exec(ctx, setup)
	return err
}

// create makes the database. A superuser gives it to a new role, as the demo is to need no special rights.
func (s *scratch) create(ctx context.Context) error {
	conn, err := pgx.ConnectConfig(ctx, s.config)
	if err != nil {
		return err
	}
	// Interrupted halfway, we would not know what there is to drop.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), chorePatience)
	defer cancel()
	defer conn.Close(ctx)

	name := "trellisc_demo_" + strings.ToLower(rand.Text()[:8])
	create := "CREATE DATABASE " + name + " TEMPLATE template0"
	if conn.PgConn().ParameterStatus("is_superuser") == "on" {
		if _, err := conn.Exec(ctx, "CREATE ROLE "+name); err != nil {
			return err
		}
		s.role = name
		create += " OWNER " + name
	}
	if _, err := conn.Exec(ctx, create); err != nil {
		return err
	}
	s.database = name
	return nil
}

func (s *scratch) close(out io.Writer) error {
	ctx, cancel := context.WithTimeout(context.Background(), chorePatience)
	defer cancel()
	if s.conn != nil {
		_ = s.conn.Close(ctx) // What follows ends the session in any case.
	}
	switch {
	case s.server != nil:
		fmt.Fprintln(out, "Stopping the server and deleting its files.")
		return s.server.Stop()
	case s.database == "" && s.role == "":
		return nil
	}
	fmt.Fprintln(out, "Dropping the scratch database.")
	if err := s.drop(ctx); err != nil {
		return fmt.Errorf("drop the scratch database %s: %w", s.database, err)
	}
	return nil
}

func (s *scratch) drop(ctx context.Context) error {
	conn, err := pgx.ConnectConfig(ctx, s.config)
	if err != nil {
		return err
	}
	if s.database != "" {
		_, err = conn.Exec(ctx, "DROP DATABASE "+s.database+" WITH (FORCE)")
	}
	if err == nil && s.role != "" {
		_, err = conn.Exec(ctx, "DROP ROLE "+s.role)
	}
	return errors.Join(err, conn.Close(ctx))
}
