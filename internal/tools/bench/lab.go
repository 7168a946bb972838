package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	goruntime "runtime"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/trellisc/trellisc/internal/lib/cluster"
)

// The settings that differ from a default server's. docs/performance.md lists them.
var (
	serverSettings  = []string{"shared_buffers=2GB", "max_wal_size=16GB"}
	sessionSettings = map[string]string{
		"work_mem": "64MB", "maintenance_work_mem": "256MB", "random_page_cost": "1.1", "jit": "off", "timezone": "UTC",
	}
)

// lab is the server of a run, and the data sets loaded on it so far.
type lab struct {
	options
	out     io.Writer
	cluster *cluster.Cluster // nil on the user's server
	config  *pgxpool.Config
	admin   *pgx.Conn
	machine string
	hasIVM  bool
	// databases lists those that are still to be dropped.
	databases []string
	templates map[dataSet]string
}

// dataSet is the SQL that makes and fills the source tables.
type dataSet struct{ schema, load string }

func openLab(ctx context.Context, out io.Writer, o options) (_ *lab, err error) {
	l := &lab{options: o, out: out, templates: map[dataSet]string{}}
	defer func() {
		if err != nil {
			err = errors.Join(err, l.close())
		}
	}()
	if l.url == "" {
		progress := func(line string) { fmt.Fprintln(out, line) }
		if l.cluster, err = cluster.Start(ctx, cluster.Options{Settings: serverSettings, Progress: progress}); err != nil {
			return nil, err
		}
		l.url = l.cluster.URL()
	}
	if l.config, err = pgxpool.ParseConfig(l.url); err != nil {
		return nil, err
	}
	maps.Copy(l.config.ConnConfig.RuntimeParams, sessionSettings)
	if l.admin, err = pgx.ConnectConfig(ctx, l.config.ConnConfig); err != nil {
		return nil, err
	}
	if l.admin.PgConn().ParameterStatus("is_superuser") != "on" {
		return nil, errors.New("-url must name a superuser, who may take checkpoints and create extensions")
	}
	return l, l.describe(ctx)
}

// describe notes what the figures are taken on, as the server itself reports it.
func (l *lab) describe(ctx context.Context) error {
	var server, ivmVersion string
	err := l.admin.QueryRow(ctx, `
		SELECT format('PostgreSQL %s (%s)', split_part(current_setting('server_version'), ' ', 1),
		              string_agg(name || ' ' || current_setting(name), ', ' ORDER BY name)),
		       coalesce((SELECT default_version FROM pg_available_extensions WHERE name = 'pg_ivm'), '')
		FROM unnest('{autovacuum,fsync,shared_buffers,synchronous_commit}'::text[]) AS name`).Scan(&server, &ivmVersion)
	peer := "no pg_ivm"
	if l.hasIVM = ivmVersion != ""; l.hasIVM {
		peer = "pg_ivm " + ivmVersion
	}
	l.machine = fmt.Sprintf("%s, %s; %d cores of %s", server, peer, goruntime.NumCPU(), processor())
	return err
}

func processor() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // Only Linux has it.
	for line := range strings.Lines(string(info)) {
		if name, model, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == "model name" {
			return strings.TrimSpace(model)
		}
	}
	return goruntime.GOARCH
}

// scaled is a number of rows at this run's scale.
func (l *lab) scaled(n int) int { return max(1, int(float64(n)*l.scale)) }

// shortened is the length of a turn at this run's scale.
func (l *lab) shortened(d time.Duration) time.Duration {
	return max(50*time.Millisecond, time.Duration(float64(d)*min(l.scale, 1)))
}

func (l *lab) poolConfig(database string) *pgxpool.Config {
	config := l.config.Copy()
	config.ConnConfig.Database = database
	return config
}

func (l *lab) connect(ctx context.Context, database string) (*pgx.Conn, error) {
	return pgx.ConnectConfig(ctx, l.poolConfig(database).ConnConfig)
}

// copyOf makes a database that holds a data set, which is loaded only the first time.
func (l *lab) copyOf(ctx context.Context, data dataSet) (string, error) {
	if l.templates[data] == "" {
		template, err := l.load(ctx, data)
		if err != nil {
			return "", fmt.Errorf("load the data: %w", err)
		}
		l.templates[data] = template
	}
	return l.create(ctx, l.templates[data])
}

func (l *lab) load(ctx context.Context, data dataSet) (string, error) {
	name, err := l.create(ctx, "template0")
	if err != nil {
		return "", err
	}
	conn, err := l.connect(ctx, name)
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	// As a replica, the load skips the checks of foreign keys.
	for _, sql := range []string{data.schema, "SET session_replication_role = replica", data.load, "VACUUM (FREEZE, ANALYZE)"} {
		if _, err := conn.Exec(ctx, sql); err != nil {
			return "", err
		}
	}
	return name, nil
}

// create and drop ignore an interrupt, after which we would not know what is left.
func (l *lab) create(ctx context.Context, template string) (string, error) {
	name := "trellisc_bench_" + strings.ToLower(rand.Text()[:8])
	if _, err := l.admin.Exec(context.WithoutCancel(ctx), "CREATE DATABASE "+name+" STRATEGY file_copy TEMPLATE "+template); err != nil {
		return "", err
	}
	l.databases = append(l.databases, name)
	return name, nil
}

func (l *lab) drop(name string) error {
	l.databases = slices.DeleteFunc(l.databases, func(other string) bool { return other == name })
	if _, err := l.admin.Exec(context.Background(), "DROP DATABASE "+name+" WITH (FORCE)"); err != nil {
		return fmt.Errorf("drop the database %s: %w", name, err)
	}
	return nil
}

func (l *lab) close() (err error) {
	if l.admin != nil {
		for l.cluster == nil && len(l.databases) > 0 {
			err = errors.Join(err, l.drop(l.databases[0]))
		}
		err = errors.Join(err, l.admin.Close(context.Background()))
	}
	if l.cluster != nil {
		err = errors.Join(err, l.cluster.Stop())
	}
	return err
}
