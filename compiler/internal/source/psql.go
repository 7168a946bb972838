package source

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/diag"
)

// Psql follows the variables and the \if of one run of psql. It runs no query and no shell command.
type Psql struct {
	given, variables map[string]string
	// unknown holds the variables whose values only a real run would find.
	unknown  map[string]bool
	branches []branch
	spent    int // bytes that variables have stood for
}

// branch is the state of an open \if.
type branch int

const (
	taken   branch = iota
	waiting        // for a condition that holds
	passed         // an earlier branch was taken, or the whole \if is skipped
	unsure         // its condition is not known, so every branch is read
)

// Include is a file that \i or \ir names.
type Include struct {
	Path     string
	Relative bool // to the file that names it
}

// NewPsql starts a run with the variables of a command line.
func NewPsql(given map[string]string) *Psql {
	p := &Psql{given: given, variables: map[string]string{}, unknown: map[string]bool{}}
	maps.Copy(p.variables, given)
	return p
}

var (
	commandPattern = regexp.MustCompile(`^\\([A-Za-z_]+|.?)`)
	gsetPattern    = regexp.MustCompile(`^[\s;]*\\gset\b[ \t]*(\w*)`)
)

// Run takes the next statement or line of commands. It returns the SQL that psql would send, and the files that it would read.
func (p *Psql) Run(s Statement, problems *diag.List) (sql []Statement, includes []Include) {
	if p.spent > maxExpanded {
		return nil, nil
	}
	if strings.HasPrefix(s.Text(), `\`) {
		includes = p.commands(s, problems)
	} else if p.active() {
		sql = p.expand(s)
		p.noteResults(s)
	}
	if p.spent > maxExpanded {
		problems.Problems = append(problems.Problems, *tooMuchText(s))
		return nil, nil
	}
	return sql, includes
}

func (p *Psql) active() bool {
	return len(p.branches) == 0 || slices.Contains([]branch{taken, unsure}, p.branches[len(p.branches)-1])
}

// noteResults forgets the variables that \gset may give the columns of a query to.
func (p *Psql) noteResults(s Statement) {
	match := gsetPattern.FindStringSubmatch(s.File.Text[s.End:])
	if match == nil {
		return
	}
	tokens := s.Tokens()
	for i, token := range tokens {
		if i > 0 && token.IsName() && !tokens[i-1].Is(":") {
			p.forget(match[1] + token.Name())
		}
	}
}

// forget gives a variable a value that is not known, unless the command line says what it would be.
func (p *Psql) forget(name string) {
	delete(p.variables, name)
	if value, given := p.given[name]; given {
		p.variables[name] = value
	}
	p.unknown[name] = true
}

func (p *Psql) commands(s Statement, problems *diag.List) (includes []Include) {
	for line := s.Text(); strings.HasPrefix(line, `\`); {
		match := commandPattern.FindStringSubmatch(line)
		name, args := match[1], p.arguments(line[len(match[0]):])
		switch line = args.rest; {
		case slices.Contains([]string{"if", "elif", "else", "endif"}, name):
			if p.branch(name, args) {
				problems.Add(diag.Warning, s.Span(), `the condition of \`+name+` is not known, so every branch is read`,
					"give its variable with --set, or keep only the branch that applies")
			}
		case !p.active() || len(args.words) == 0:
		case slices.Contains([]string{"i", "include", "ir", "include_relative"}, name):
			path := strings.TrimRight(strings.Join(args.words, " "), "; ")
			includes = append(includes, Include{Path: path, Relative: name == "ir" || name == "include_relative"})
		default:
			p.assign(name, args)
		}
	}
	return includes
}

func (p *Psql) assign(command string, args arguments) {
	switch name := args.words[0]; {
	case command == "prompt":
		p.forget(args.words[len(args.words)-1])
	case command != "set" && command != "unset" && command != "getenv":
	case command == "getenv" || args.unknown || slices.Contains(p.branches, unsure):
		p.forget(name)
	case command == "set":
		p.variables[name] = strings.Join(args.words[1:], "")
	default:
		delete(p.variables, name)
		delete(p.unknown, name)
	}
}

// branch follows \if and its kin, and reports whether it met a condition that is not known.
func (p *Psql) branch(command string, args arguments) bool {
	if command == "if" {
		state := passed
		if p.active() {
			state = waiting
		}
		p.branches = append(p.branches, state)
	}
	if len(p.branches) == 0 {
		return false
	}
	switch state := &p.branches[len(p.branches)-1]; {
	case command == "endif":
		p.branches = p.branches[:len(p.branches)-1]
	case *state == taken:
		*state = passed
	case *state == waiting && command == "else":
		*state = taken
	case *state == waiting:
		*state = args.condition()
		return *state == unsure
	}
	return false
}

// arguments are those of one command.
type arguments struct {
	words   []string
	unknown bool   // one has a shell command, or a variable whose value is not known
	rest    string // the next command on the line
}

func (args arguments) condition() branch {
	word := strings.ToLower(strings.Join(args.words, " "))
	starts := func(whole string) bool { return word != "" && strings.HasPrefix(whole, word) }
	switch {
	case args.unknown:
	case starts("true") || starts("yes") || word == "on" || word == "1":
		return taken
	case starts("false") || starts("no") || word == "of" || word == "off" || word == "0":
		return waiting
	}
	return unsure
}

var (
	// argumentPart matches text in any of the three quotes, two colons, or one other character.
	argumentPart = regexp.MustCompile(`^(?:'(?:[^'\\]|\\.|'')*'|"[^"]*"|` + "`[^`]*`" + `|::|(?s:.))`)
	escape       = regexp.MustCompile(`''|\\([0-7]{1,3}|x[[:xdigit:]]{1,2}|.)`)
)

func (p *Psql) arguments(line string) (args arguments) {
	var word strings.Builder
	for started := false; ; {
		if ends := line == "" || line[0] == '\\' || p.spent > maxExpanded; ends || isSpace(line[0]) {
			if started {
				args.words, started = append(args.words, word.String()), false
				word.Reset()
			}
			if ends {
				args.rest = line
				return args
			}
			line = line[1:]
			continue
		}
		written, value, known := p.argumentPart(line)
		word.WriteString(value)
		line, started, args.unknown = line[len(written):], true, args.unknown || !known
	}
}

// argumentPart returns the part of an argument with which line begins, and what it stands for.
func (p *Psql) argumentPart(line string) (written, value string, known bool) {
	if v, found := variableAt(line); found {
		if value, known = p.valueOf(v); !known {
			return v.written, v.written, !p.unknown[v.name]
		}
		p.spent += len(value)
		return v.written, value, true
	}
	written = argumentPart.FindString(line)
	if written[0] == '\'' && len(written) > 1 {
		return written, escape.ReplaceAllStringFunc(written[1:len(written)-1], unescape), true
	}
	return written, written, written[0] != '`'
}

func unescape(sequence string) string {
	code, base := sequence[1:], 8
	if i := strings.Index("ntbrf", code); i >= 0 {
		return "\n\t\b\r\f"[i : i+1]
	}
	if len(code) > 1 && code[0] == 'x' {
		code, base = code[1:], 16
	}
	if value, err := strconv.ParseUint(code, base, 8); err == nil {
		return string([]byte{byte(value)})
	}
	return code
}
