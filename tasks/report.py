"""Write the HTML page, and print the summary and the tables."""

from tasks.stage import run_stage
from updatenet.report.data import ReportData
from updatenet.report.page import write_report


def main() -> None:
    with run_stage("report", "metrics", "models") as context:
        report_data = ReportData.read([])
        write_report(report_data, context.prepare_output("report"))
    report_data.print_summary()


if __name__ == "__main__":
    main()
