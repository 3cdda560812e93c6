try:
    from django.tasks import task
except ImportError:
    from django_tasks import task


@task(queue_name="mail", priority=5, takes_context=True)
def greet(context, name, *, mark):
    return f"{name}{mark} {context.attempt} {context.task_result.id}"


@task
async def divide(a, b):
    return a / b
