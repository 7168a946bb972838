DO $$ BEGIN
    CREATE TYPE role AS ENUM ('admin');
EXCEPTION WHEN duplicate_object THEN NULL;
END $$;
DO $$ BEGIN
    CREATE TYPE role AS ENUM ('other');
EXCEPTION WHEN duplicate_object THEN NULL;
END $$;
CREATE TABLE users (id int, role role);
DO LANGUAGE plpgsql $body$
DECLARE n int;
BEGIN
    IF NOT EXISTS (SELECT 1 FROM pg_type WHERE typname = 'plan') THEN
        CREATE TYPE plan AS ENUM ('free');
    END IF;
    IF NOT EXISTS (SELECT FROM information_schema.columns WHERE table_name = 'users' AND column_name = 'plan') THEN
        ALTER TABLE users ADD COLUMN plan plan NOT NULL;
        RAISE NOTICE 'added';
    END IF;
    IF NOT EXISTS (SELECT FROM pg_constraint WHERE conname = 'users_key') THEN
        ALTER TABLE users ADD CONSTRAINT users_key PRIMARY KEY (id);
    END IF;
    ALTER TABLE users RENAME role TO rank;
END $body$;
CREATE TABLE notes (id int, title varchar(20), body varchar(20));
DO $$ BEGIN
    IF (CASE WHEN random() > 0.5 THEN true END) THEN
        ALTER TABLE notes ALTER title TYPE text;
        ALTER TABLE notes RENAME title TO heading;
        RAISE NOTICE 'first';
    ELSIF random() > 0.5 THEN
        alter table notes alter title type text;
        CASE WHEN random() > 0.5 THEN ALTER TABLE notes RENAME title TO heading;
        ELSE ALTER TABLE notes RENAME title TO heading;
        END CASE;
    ELSE
        ALTER TABLE notes ALTER title TYPE text;
        ALTER TABLE notes RENAME title TO heading;
    END IF;
    ALTER TABLE notes ALTER heading SET NOT NULL;
END $$;
