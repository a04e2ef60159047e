def render_page(results):
    return "todo"
