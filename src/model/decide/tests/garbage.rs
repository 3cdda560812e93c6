//! The result files that nobody wants.

use super::*;
use crate::model::decide::files;

#[test]
fn a_folder_that_an_upload_fills_during_its_sweep_is_swept_again() {
    let mut service = Service::new(1);
    let attempt = AttemptId { key: AttemptKey { task: Seq(7), number: 1 }, token: 1 };
    let upload_late = |service: &mut Service| {
        let ended = service.decide(|core| files::end_upload(core, attempt, None));
        assert!(matches!(ended, Err(Refusal::AttemptEnded)));
    };
    upload_late(&mut service);
    let overtaken = files::begin_sweep(&service.core);
    upload_late(&mut service);
    files::end_sweep(&mut service.core, &overtaken);

    let again = files::begin_sweep(&service.core);
    assert_eq!(again.attempts, [attempt.key]);
    files::end_sweep(&mut service.core, &again);
    assert_eq!(files::begin_sweep(&service.core).attempts, []);
}
