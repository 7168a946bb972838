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
