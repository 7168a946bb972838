CREATE TABLE teams (id int PRIMARY KEY, league text, founded date);
CREATE TABLE games (id int PRIMARY KEY, home int, away int, played date, goals int, notes jsonb);
CREATE INDEX ON games (home);
