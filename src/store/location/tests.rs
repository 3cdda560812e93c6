use super::*;

const POSTGRES: &str = "postgres://user:hunter2@db.example/app";
const MYSQL: &str = "mysql://user:hunter2@db.example/app";

fn parse(url: &str, variables: &[(&str, &str)]) -> Result<Location, UrlError> {
    let find = |name: &str| variables.iter().find(|(set, _)| *set == name);
    Location::parse(url, &|name| find(name).map(|(_, value)| value.to_string()))
}

fn mode(url: &str, variables: &[(&str, &str)]) -> String {
    match parse(url, variables).unwrap() {
        Location::Postgres(options) => format!("{:?}", options.get_ssl_mode()),
        Location::MySql(options) => format!("{:?}", options.get_ssl_mode()),
        Location::Sqlite(_) => panic!("{url} is SQLite"),
    }
}

fn refusal(url: &str, variables: &[(&str, &str)]) -> String {
    let error = parse(url, variables).err().expect(url).to_string();
    assert!(!error.contains("hunter"), "{error}");
    error
}

/// A home folder with `.postgresql/root.crt`, and that file's path.
fn home_with_authority() -> (tempfile::TempDir, String) {
    let home = tempfile::tempdir().unwrap();
    let file = home.path().join(".postgresql/root.crt");
    std::fs::create_dir(file.parent().unwrap()).unwrap();
    let pem = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    std::fs::write(&file, format!("\u{feff}{pem}")).unwrap();
    (home, file.display().to_string())
}

#[test]
fn postgres_verifies_wherever_libpq_does() {
    let (home, ca) = home_with_authority();
    for (query, expected) in [
        ("", "Prefer"),
        ("sslmode=allow", "Prefer"),
        ("sslmode=require", "Require"),
        ("ssl=true", "Require"),
        ("sslmode=verify-full&ssl=true", "VerifyFull"),
        ("sslmode=require&sslrootcert=CA", "VerifyFull"),
        ("sslmode=verify-ca&sslrootcert=CA", "VerifyFull"),
        ("sslmode=disable&sslrootcert=CA", "Disable"),
        ("sslrootcert=system", "VerifyFull"),
        ("sslmode=require&channel_binding=prefer&user=me@example", "Require"),
        ("sslmode=require&host=/run/postgresql", "Disable"),
    ] {
        let url = format!("{POSTGRES}?{}", query.replace("CA", &ca));
        assert_eq!(mode(&url, &[]), expected, "{query}");
    }
    let required = format!("{POSTGRES}?sslmode=require");
    assert_eq!(mode(POSTGRES, &[("PGSSLMODE", "require")]), "Require");
    assert_eq!(mode(POSTGRES, &[("PGREQUIRESSL", "1")]), "Require");
    assert_eq!(mode(POSTGRES, &[("PGSSLROOTCERT", "system")]), "VerifyFull");
    assert_eq!(mode(&required, &[("PGSSLMODE", "disable")]), "Require");
    assert_eq!(mode(&required, &[("PGSSLROOTCERT", &ca)]), "VerifyFull");
    assert_eq!(mode(&required, &[("HOME", home.path().to_str().unwrap())]), "VerifyFull");
}

#[test]
fn mysql_verifies_wherever_its_drivers_do() {
    let (_home, ca) = home_with_authority();
    for (query, expected) in [
        ("", "Preferred"),
        ("ssl-mode=disabled", "Disabled"),
        ("useSSL=false", "Disabled"),
        ("ssl_mode=REQUIRED", "Required"),
        ("tls=skip-verify", "Required"),
        ("useSSL=true&verifyServerCertificate=false", "Required"),
        ("useSSL=true&verifyServerCertificate=true", "VerifyIdentity"),
        ("sslMode=VERIFY_IDENTITY", "VerifyIdentity"),
        ("tls=true", "VerifyIdentity"),
        ("ssl=true", "VerifyIdentity"),
        ("sslaccept=strict", "VerifyIdentity"),
        ("ssl-ca=CA&charset=utf8mb4", "VerifyIdentity"),
    ] {
        let url = format!("{MYSQL}?{}", query.replace("CA", &ca));
        assert_eq!(mode(&url, &[]), expected, "{query}");
    }
}

#[test]
fn what_is_not_honoured_is_refused_by_name() {
    for (url, query, name) in [
        (POSTGRES, "channel_binding=require", "channel_binding"),
        (POSTGRES, "sslcrl=revoked.pem", "sslcrl"),
        (POSTGRES, "sslpassword=hunter2", "sslpassword"),
        (POSTGRES, "sslMode=require", "sslMode"),
        (POSTGRES, "sslmode=verify_full", "sslmode"),
        (POSTGRES, "sslmode=require&sslrootcert=system", "verify-full"),
        (POSTGRES, "sslmode=require&sslrootcert=/absent.pem", "sslrootcert"),
        (POSTGRES, "sslmode=require&sslrootcert=/dev/null", "no PEM certificate"),
        (MYSQL, "tls=custom", "tls"),
        (MYSQL, "sslMode=strict", "sslMode"),
        (MYSQL, "ssl-crl=revoked.pem", "ssl-crl"),
        ("sqlite://tasks.db", "mode=ro", "mode"),
    ] {
        let error = refusal(&format!("{url}?{query}"), &[]);
        assert!(error.contains(name), "{query}: {error}");
    }
    for variable in ["PGSSLMODE", "PGSSLCRL", "PGCHANNELBINDING"] {
        assert!(refusal(POSTGRES, &[(variable, "required")]).contains(variable));
    }
}

#[test]
fn a_password_is_read_whole_or_named_as_the_cause() {
    for scheme in ["postgres", "mysql"] {
        let url = |password| format!("{scheme}://user:{password}@db.example/app\r\n");
        for cut in
            ["a/hunter", "a?hunter", "a#hunter", "1/hunter", "1?hunter=", "a@b/hunter", "%ff"]
        {
            assert!(refusal(&url(cut), &[]).contains("password"), "{cut}");
        }
        for (written, escaped) in [("a@b:c", "a%40b%3Ac"), ("a%2Fb", "a%2Fb"), ("5%", "5%25")] {
            let read = match parse(&url(written), &[]).unwrap() {
                Location::Postgres(options) => options.to_url_lossy(),
                Location::MySql(options) => options.to_url_lossy(),
                Location::Sqlite(_) => panic!("{scheme} is SQLite"),
            };
            assert_eq!((read.password(), read.host_str()), (Some(escaped), Some("db.example")));
        }
    }
    assert!(refusal("postgres://db.example/app?password=a&hunter", &[]).contains("password"));
}

#[test]
fn fuzzed_urls_are_read_or_refused_without_their_password() {
    let endings = [
        ":5432/app?sslmode=require&application_name=a&options[b]=c&ssl=true",
        "/app?useSSL=true&ssl-mode=REQUIRED&charset=utf8mb4&password=a%2Fb",
        "?mode=rwc",
    ];
    crate::testing::fuzz_text!(endings, |ending| {
        // A parameter can name a file to read, so none may hold a path.
        let (place, query) = ending.split_once('?').unwrap_or((ending, ""));
        let query = query.replace('/', "").replace("%2F", "%2E").replace("%2f", "%2e");
        for start in [POSTGRES, MYSQL, "sqlite://tasks.db"] {
            let url = format!("{}{place}?{query}", start.trim_end_matches("/app"));
            if let Err(error) = parse(&url, &[]) {
                assert!(
                    ending.contains("hunter") || !error.to_string().contains("hunter"),
                    "{error}"
                );
            }
        }
    });
}
