// These tests run inside the generated package, in a module of its own, beside a generated list of subjects.
package views

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/trellisc/trellisc/runtime"
	"github.com/trellisc/trellisc/runtime/viewtest"
)

var (
	_ = []DBTX{(*pgxpool.Pool)(nil), (*pgxpool.Conn)(nil), (*pgx.Conn)(nil), pgx.Tx(nil)}
	_ = TotalRow{N: int64(0), Shelves: pgtype.Int8{}, OrZero: int64(0)}
	_ = []Mood{MoodSad, MoodHappy, MoodSoSo, MoodSoSo_2, MoodValue, Mood嬉しい}
	_ = OtherMood(OtherMoodCalm)
)

const rowsChecked = 5

type subject struct {
	view             runtime.View
	list, get, after any
	key              []int
	// columns holds each column's name and type, as SQL.
	columns [][2]string
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func connect(t *testing.T, variable string, mode pgx.QueryExecMode) *pgx.Conn {
	config := must(pgx.ParseConfig(os.Getenv(variable)))(t)
	config.DefaultQueryExecMode = mode
	config.RuntimeParams["TimeZone"] = "Asia/Kathmandu"
	conn := must(pgx.ConnectConfig(t.Context(), config))(t)
	t.Cleanup(func() { conn.Close(context.Background()) })
	return conn
}

// spy notes the types that the server sent.
type spy struct {
	DBTX
	fields []pgconn.FieldDescription
}

func (s *spy) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	rows, err := s.DBTX.Query(ctx, sql, args...)
	if err == nil {
		s.fields = slices.Clone(rows.FieldDescriptions())
	}
	return rows, err
}

func (s *spy) call(t *testing.T, function any, args ...reflect.Value) reflect.Value {
	t.Helper()
	results := reflect.ValueOf(function).Call(append([]reflect.Value{reflect.ValueOf(t.Context()), reflect.ValueOf(s)}, args...))
	if !results[1].IsNil() {
		t.Fatal(results[1])
	}
	return results[0]
}

// texts turns a row back into what the server could read.
func (s *spy) texts(t *testing.T, row reflect.Value) []pgtype.Text {
	var texts []pgtype.Text
	for i, field := range s.fields {
		text := must(pgtype.NewMap().Encode(field.DataTypeOID, pgx.TextFormatCode, row.Field(i).Interface(), []byte{}))(t)
		texts = append(texts, pgtype.Text{String: string(text), Valid: text != nil})
	}
	return texts
}

// read lists a view, and finds each row again by its key.
func (s subject) read(t *testing.T, conn *pgx.Conn) (table [][]pgtype.Text) {
	db := &spy{DBTX: conn}
	rows := db.call(t, s.list)
	for i := range min(rows.Len(), rowsChecked) {
		row := rows.Index(i)
		table = append(table, db.texts(t, row))
		if s.after != nil {
			s.assertFollowers(t, db, rows, i)
		}
		if s.get == nil {
			continue
		}
		var key []reflect.Value
		for _, column := range s.key {
			key = append(key, row.Field(column))
		}
		if found := db.texts(t, db.call(t, s.get, key...)); !slices.Equal(found, table[i]) {
			t.Errorf("the key of %v finds %v", table[i], found)
		}
	}
	return table
}

// assertFollowers pages on from one of the listed rows, and from the start as far as that row.
func (s subject) assertFollowers(t *testing.T, db *spy, rows reflect.Value, i int) {
	last := rows.Index(i).Addr()
	for from, want := range map[reflect.Value]reflect.Value{
		last:                      rows.Slice(i+1, min(2*i+2, rows.Len())),
		reflect.Zero(last.Type()): rows.Slice(0, i+1),
	} {
		got := db.call(t, s.after, from, reflect.ValueOf(i+1))
		if got.Len() != want.Len() {
			t.Fatalf("%d rows follow %v, want %d", got.Len(), from, want.Len())
		}
		for j := range got.Len() {
			if got, want := db.texts(t, got.Index(j)), db.texts(t, want.Index(j)); !slices.Equal(got, want) {
				t.Errorf("row %d after %v is %v, want %v", j, from, got, want)
			}
		}
	}
}

// assertStored asks the server whether each value of a row prints like one that its column holds.
func (s subject) assertStored(t *testing.T, conn *pgx.Conn, row []pgtype.Text) {
	var tests []string
	var args []any
	for i, column := range s.columns {
		tests = append(tests, fmt.Sprintf("bool_or(%s::text IS NOT DISTINCT FROM $%d::text::%s::text)", column[0], i+1, column[1]))
		args = append(args, row[i])
	}
	var stored []bool
	sql := fmt.Sprintf("SELECT ARRAY[%s] FROM %s", strings.Join(tests, ", "), s.view)
	if err := conn.QueryRow(t.Context(), sql, args...).Scan(&stored); err != nil {
		t.Fatal(err)
	}
	for i, ok := range stored {
		if !ok {
			t.Errorf("%s was read as %v, which is not stored", s.columns[i], row[i])
		}
	}
}

func TestValuesSurviveEveryQueryMode(t *testing.T) {
	for mode, variable := range map[pgx.QueryExecMode]string{
		pgx.QueryExecModeCacheStatement: "DIRECT_URL",
		pgx.QueryExecModeDescribeExec:   "DIRECT_URL",
		pgx.QueryExecModeCacheDescribe:  "POOLER_URL",
		pgx.QueryExecModeExec:           "POOLER_URL",
		pgx.QueryExecModeSimpleProtocol: "POOLER_URL",
	} {
		conn, judge := connect(t, variable, mode), connect(t, "DIRECT_URL", pgx.QueryExecModeExec)
		for _, s := range subjects {
			t.Run(mode.String()+"/"+s.view.Name, func(t *testing.T) {
				rows := s.read(t, conn)
				var want int
				err := judge.QueryRow(t.Context(), "SELECT least(count(*), $1) FROM "+s.view.Name, rowsChecked).Scan(&want)
				if err != nil || len(rows) != want {
					t.Errorf("read %d rows, want %d (%v)", len(rows), want, err)
				}
				for _, row := range rows {
					s.assertStored(t, judge, row)
				}
			})
		}
	}
}

func TestHandlesMatchWhatIsInstalled(t *testing.T) {
	sound := slices.DeleteFunc(slices.Clone(All), func(view runtime.View) bool { return view == Ratio })
	viewtest.Exact(t, connect(t, "POOLER_URL", pgx.QueryExecModeExec), sound...)
}

func TestAQuarantinedValueIsNull(t *testing.T) {
	rows := must(ListRatio(t.Context(), connect(t, "DIRECT_URL", pgx.QueryExecModeCacheStatement)))(t)
	if want := []RatioRow{{1, pgtype.Int8{Int64: 10, Valid: true}}, {2, pgtype.Int8{}}}; !slices.Equal(rows, want) {
		t.Errorf("got %v, want %v", rows, want)
	}
}

func TestKeysKeepTheirOwnOrderAndEquality(t *testing.T) {
	conn := connect(t, "DIRECT_URL", pgx.QueryExecModeCacheStatement)
	var moods []Mood
	for _, row := range must(ListByMood(t.Context(), conn))(t) {
		moods = append(moods, *row.Mood)
	}
	if want := []Mood{"sad", "so-so", "HAPPY"}; !slices.Equal(moods, want) {
		t.Errorf("the moods are %v, want %v", moods, want)
	}
	row := must(GetByEmail(t.Context(), conn, pgtype.Text{String: "ANN@example.COM", Valid: true}))(t)
	if row.Email.String != "Ann@Example.com" {
		t.Errorf("found %v", row)
	}
}

func TestNoRows(t *testing.T) {
	conn := connect(t, "DIRECT_URL", pgx.QueryExecModeCacheStatement)
	if _, err := GetByMood(t.Context(), conn, nil); !errors.Is(err, pgx.ErrNoRows) {
		t.Errorf("a missing key gives %v", err)
	}
	if _, err := GetOtherTotal(t.Context(), conn); !errors.Is(err, pgx.ErrNoRows) {
		t.Errorf("an empty view gives %v", err)
	}
}

func TestNullKeysAreFoundByIndex(t *testing.T) {
	shelves, labels := []pgtype.Int4{{}, {Int32: 7, Valid: true}}, []pgtype.Text{{}, {String: "7", Valid: true}}
	for _, plan := range []string{"force_custom_plan", "force_generic_plan"} {
		tx := must(connect(t, "DIRECT_URL", pgx.QueryExecModeCacheStatement).Begin(t.Context()))(t)
		must(tx.Exec(t.Context(), "SET LOCAL plan_cache_mode = "+plan))(t)
		for _, shelf := range shelves {
			for _, label := range labels {
				if row := must(GetByPlace(t.Context(), tx, shelf, label))(t); row != (ByPlaceRow{shelf, label, 1}) {
					t.Errorf("%v and %v find %v", shelf, label, row)
				}
			}
		}
		var scans int
		if err := tx.QueryRow(t.Context(), "SELECT pg_stat_get_xact_numscans('by_place'::regclass)").Scan(&scans); err != nil || scans > 0 {
			t.Errorf("with %s the table was scanned %d times (%v)", plan, scans, err)
		}
	}
}

// wantPages pages through a view, and compares that with its list.
func wantPages[Row any](t *testing.T, db DBTX, limit int, all []Row, after func(context.Context, DBTX, *Row, int) ([]Row, error)) {
	t.Helper()
	var last *Row
	for want := range slices.Chunk(all, limit) {
		if got := must(after(t.Context(), db, last, limit))(t); !reflect.DeepEqual(got, want) {
			t.Fatalf("after %v come %v, want %v", last, got, want)
		}
		last = &want[len(want)-1]
	}
	if got := must(after(t.Context(), db, last, limit))(t); len(all) == 0 || len(got) > 0 {
		t.Errorf("after all %d rows come %v", len(all), got)
	}
}

func TestPagingFollowsEveryMixOfNulls(t *testing.T) {
	conn := connect(t, "DIRECT_URL", pgx.QueryExecModeCacheStatement)
	wantPages(t, conn, 1, must(ListByCell(t.Context(), conn))(t), ListByCellAfter)
}

func TestPagingReadsByIndex(t *testing.T) {
	all := must(ListByPlace(t.Context(), connect(t, "DIRECT_URL", pgx.QueryExecModeCacheStatement)))(t)
	for _, plan := range []string{"force_custom_plan", "force_generic_plan"} {
		tx := must(connect(t, "DIRECT_URL", pgx.QueryExecModeCacheStatement).Begin(t.Context()))(t)
		must(tx.Exec(t.Context(), "SET LOCAL plan_cache_mode = "+plan))(t)
		wantPages(t, tx, 37, all, ListByPlaceAfter)
		var read int
		err := tx.QueryRow(t.Context(), "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'by_place'").Scan(&read)
		if err != nil || read > 5*len(all) {
			t.Errorf("with %s, paging through %d rows read %d (%v)", plan, len(all), read, err)
		}
	}
}

func TestColumnsAreThoseInstalled(t *testing.T) {
	views := slices.DeleteFunc(slices.Clone(All), func(view runtime.View) bool { return view == Ratio })
	for i := range views {
		views[i].Fingerprint = "another"
	}
	pool := must(pgxpool.New(t.Context(), os.Getenv("DIRECT_URL")))(t)
	defer pool.Close()
	if err := must(runtime.New(pool, runtime.Config{Views: views, Rolling: true}))(t).Await(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestLiveViewShowsTheReadersOwnWrites(t *testing.T) {
	tx := must(connect(t, "DIRECT_URL", pgx.QueryExecModeCacheStatement).Begin(t.Context()))(t)
	before := must(ListLiveCell(t.Context(), tx))(t)
	must(tx.Exec(t.Context(), "INSERT INTO grid VALUES (NULL, 0, NULL, NULL, 1, 1)"))(t)
	if row := must(GetLiveCell(t.Context(), tx, pgtype.Int4{}, 0, pgtype.Text{}, nil))(t); row.N != 1 {
		t.Errorf("found %v", row)
	}
	all := must(ListLiveCell(t.Context(), tx))(t)
	if len(all) != len(before)+1 {
		t.Errorf("%d rows became %d", len(before), len(all))
	}
	wantPages(t, tx, 1, all, ListLiveCellAfter)
}
