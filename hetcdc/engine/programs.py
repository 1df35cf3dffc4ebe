"""From a job's spec to its program."""

from hetcdc.engine.program import Program, Setting


def program_for(setting: Setting) -> Program:
    match setting.work.spec.WhichOneof("program"):
        case "python":
            from hetcdc.engine.python_jobs import PythonProgram

            return PythonProgram(setting)
        case "streaming":
            from hetcdc.engine.streaming import StreamingProgram

            return StreamingProgram(setting)
    from hetcdc.engine.sorting import SortProgram

    return SortProgram(setting)
