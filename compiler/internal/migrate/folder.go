// Package migrate knows how migration tools order their files, and which parts of a file go up.
package migrate

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/ir"
)

// Folder is the migrations of a folder.
type Folder struct {
	// Files are the paths of the SQL files that migrate up, in the order in which they run.
	Files []string
	// Code lists the migrations that are programs, whose DDL cannot be read.
	Code []string
	// Doubts are warnings about files that another tool would run in another way.
	Doubts []diag.Problem
}

// maxPeek bounds what is read of a file to learn its tool or its place.
const maxPeek = 4 << 20

var (
	codePattern = regexp.MustCompile(`^V?[0-9][0-9.]*[_.-].*\.(go|java|kt|rb|exs|py|[cm]?[jt]s|fizz)$`)
	// pop keeps the migrations of every database in one folder.
	otherDialectPattern = regexp.MustCompile(`\.(mysql|mariadb|sqlite3?|cockroach)\.(autocommit\.)?up\.sql$`)
)

// listing is a folder that is being read. Its names are relative and have slashes.
type listing struct {
	dir string
	// names are all files that are not hidden, and scripts the SQL files among them that undo nothing.
	names, scripts []string
	doubts         []diag.Problem
}

// Read lists the migrations in dir.
func Read(dir string) (Folder, error) {
	l := &listing{dir: dir}
	if err := l.list(); err != nil {
		return Folder{}, err
	}
	var folder Folder
	for _, name := range l.names {
		switch base := path.Base(name); {
		case isSQL(base):
			if !l.undoes(name) && !otherDialectPattern.MatchString(base) {
				l.scripts = append(l.scripts, name)
			}
		// db-migrate has a program for each migration, which only runs the file in sqls.
		case codePattern.MatchString(base) && !l.has("sqls/"+strings.TrimSuffix(name, path.Ext(name))+"-up.sql"):
			folder.Code = append(folder.Code, l.path(name))
		}
	}
	if len(l.scripts) == 0 {
		return Folder{}, fmt.Errorf("%s holds no .sql file", dir)
	}
	ordered, err := l.order()
	for _, name := range ordered {
		folder.Files = append(folder.Files, l.path(name))
	}
	folder.Doubts = l.doubts
	return folder, err
}

// HasScripts reports whether dir is a folder with a SQL file in it.
func HasScripts(dir string) bool {
	l := &listing{dir: dir}
	_ = l.list() // Read reports what is unreadable
	return slices.ContainsFunc(l.names, isSQL)
}

func isSQL(name string) bool { return strings.EqualFold(path.Ext(name), ".sql") }

func (l *listing) list() error {
	err := fs.WalkDir(os.DirFS(l.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch hidden := name != "." && strings.HasPrefix(path.Base(name), "."); {
		case err != nil:
			return fmt.Errorf("reading %s: %w", l.dir, err)
		case hidden && entry.IsDir():
			return fs.SkipDir
		case !hidden && !entry.IsDir():
			l.names = append(l.names, name)
		}
		return nil
	})
	slices.Sort(l.names)
	return err
}

func (l *listing) has(name string) bool {
	_, found := slices.BinarySearch(l.names, name)
	return found
}

func (l *listing) path(name string) string { return filepath.Join(l.dir, name) }

// peek returns the start of a file. One that cannot be read is reported when its turn comes.
func (l *listing) peek(name string) string {
	file, err := os.Open(l.path(name))
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxPeek))
	return string(text)
}

// doubt warns about the first of some files, and counts the others.
func (l *listing) doubt(names []string, message string) {
	if len(names) == 0 {
		return
	}
	if len(names) > 1 {
		message += fmt.Sprintf(" (and so for %d more)", len(names)-1)
	}
	l.doubts = append(l.doubts, diag.Problem{
		Class: diag.Warning, Span: ir.Span{File: l.path(names[0])}, Message: "the layout of the migrations is ambiguous: " + message,
		Remedy: "if your tool does otherwise, give --schema a dump or each file in its order, or use --database-url",
	})
}

func keep(names []string, match func(string) bool) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !match(name) })
}

func without(names, others []string) []string {
	return keep(names, func(name string) bool { return !slices.Contains(others, name) })
}
