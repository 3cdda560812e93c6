BACKEND = "taskyard.django.TaskyardBackend"

INSTALLED_APPS = ["shop"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}}
TASKS = {
    "default": {"BACKEND": BACKEND, "QUEUES": ["default", "mail", "bulk"]},
    "atomic": {"BACKEND": BACKEND, "OPTIONS": {"inbox": "default"}},
}
